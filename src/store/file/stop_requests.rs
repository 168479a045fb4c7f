//! Requests to stop, as files that are named after the holder's token and say who asked.

use super::directory::{self, Directory, Location};
use crate::model::{Error, HolderInfo, Result};
use crate::store::wakeup;
use crate::sys::user;
use std::collections::BTreeSet;
use std::os::unix::fs::{FileExt, MetadataExt, fchown};

/// In characters, more than any signature has.
const LONGEST_ASKER: usize = 512;

/// The files of the requests that we made or obeyed. Both sides remove them, as either may die first.
#[derive(Default)]
pub struct StopRequests(BTreeSet<String>);

impl StopRequests {
    pub fn make(&mut self, store: &Location, holder: &HolderInfo, us: &HolderInfo) -> Result<()> {
        if holder.token.is_empty() {
            return Err(Error::refused(format!(
                "the disk is full, so the holder (pid {}) could not write down how to reach it; \
                 free some space in {} and try again",
                holder.pid,
                store.path().display()
            )));
        }
        let uid = holder.uid.unwrap_or(0);
        if ![0, uid].contains(&user::id()) {
            return Err(Error::denied(format!(
                "the holder runs as uid {uid}, so only that user or root may stop it"
            )));
        }
        let request = Directory::create(store)?.open_or_add(&name(holder))?;
        if request.metadata().is_ok_and(|status| status.len() == 0) {
            // On a full disk the request still counts, with no name in it.
            let _ = request.write_all_at(us.signature().as_bytes(), 0);
        }
        // So that the holder can remove it, should we be interrupted.
        let _ = fchown(&request, Some(uid), None);
        self.0.insert(name(holder));
        wakeup::send(&holder.token);
        Ok(())
    }

    /// Who has asked us to stop. Anyone can add files to a shared directory, so only our own user
    /// and root are obeyed.
    pub fn asker(&mut self, store: &Location, us: &HolderInfo) -> Option<String> {
        let request = store.path().join(name(us)).symlink_metadata().ok();
        request.filter(|request| [0, user::id()].contains(&request.uid()))?;
        self.0.insert(name(us));
        let text = || Directory::open(store).ok()??.read(&name(us)).ok()?;
        let text = text().filter(|text| !text.is_empty()).unwrap_or("another lockrun".into());
        Some(text.chars().filter(|it| !it.is_control()).take(LONGEST_ASKER).collect())
    }

    pub fn clear(&mut self, store: &Location) {
        for name in std::mem::take(&mut self.0) {
            let _ = std::fs::remove_file(store.path().join(name));
        }
    }
}

fn name(holder: &HolderInfo) -> String {
    format!("{}.stop", directory::encode(&holder.token))
}
