//! Requests to stop, as empty files named after the holder's token.

use super::directory::{self, Directory, Location};
use crate::model::{Error, HolderInfo, Result};
use crate::store::wakeup;
use crate::sys::user;
use std::collections::BTreeSet;
use std::os::unix::fs::{MetadataExt, fchown};

/// The files of the requests that we made or obeyed. Both sides remove them, as either may die first.
#[derive(Default)]
pub struct StopRequests(BTreeSet<String>);

impl StopRequests {
    pub fn make(&mut self, store: &Location, holder: &HolderInfo) -> Result<()> {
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
            return Err(Error::refused(format!(
                "the holder runs as uid {uid}, so only that user or root may stop it"
            )));
        }
        let request = Directory::create(store)?.open_or_add(&name(holder))?;
        // So that the holder can remove it, should we be interrupted.
        let _ = fchown(&request, Some(uid), None);
        self.0.insert(name(holder));
        wakeup::send(&holder.token);
        Ok(())
    }

    /// Anyone can add files to a shared directory, so only our own user and root are obeyed.
    pub fn has_one_for(&mut self, store: &Location, us: &HolderInfo) -> bool {
        let request = store.path().join(name(us)).symlink_metadata();
        let is_asked = request.is_ok_and(|request| [0, user::id()].contains(&request.uid()));
        self.0.extend(is_asked.then(|| name(us)));
        is_asked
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
