//! Applying ops to records and logs. All of this blocks, so it runs in a thread.

use super::catalog::{self, LAST_SUCCESS, SHOWN_KINDS};
use super::directory::{self, Directory, Location};
use super::logs::{self, Change};
use super::records::{self, GUARD, Room};
use super::{blocking, other_users};
use crate::model::{ErrorKind, Micros, Result};
use crate::store::{Action, Condition, Op, Reply};
use std::collections::HashMap;
use std::fs::File;
use std::time::{Duration, Instant};

/// History is not worth holding up a job for longer.
const LONGEST_HISTORY_WAIT: Duration = Duration::from_secs(1);

/// What lasts from one batch to the next.
#[derive(Default)]
pub struct Session {
    /// By the record's name.
    reserved: HashMap<String, Room>,
    pub has_logged: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Afterwards {
    /// A write that uses up a record's reserved room reserves more.
    MayWriteAgain,
    Done,
}

struct Batch<'a> {
    store: &'a Location,
    session: &'a mut Session,
    afterwards: Afterwards,
    deadline: Instant,
    /// The directory is synced once, for all the records that the batch has replaced.
    needs_sync: bool,
}

pub fn apply(
    store: &Location,
    session: &mut Session,
    ops: &[Op],
    afterwards: Afterwards,
    deadline: Instant,
) -> Result<Vec<Result<Reply>>> {
    let mut batch = Batch { store, session, afterwards, deadline, needs_sync: false };
    let location = store.of_records();
    let mut directory = location.clone().and_then(|location| Directory::open(&location));
    let mut replies = Vec::with_capacity(ops.len());
    for op in ops {
        if creates(&op.action) && matches!(directory, Ok(None)) {
            directory = location.clone().and_then(|it| Directory::create(&it)).map(Some);
        }
        let reply = match &directory {
            Ok(Some(directory)) => batch.apply(directory, op),
            Ok(None) if is_on_log(&op.action) => Ok(Reply::Entries(Vec::new())),
            Ok(None) => Ok(Reply::Record(None)),
            Err(error) => Err(error.clone()),
        };
        match reply {
            // The other process may yet let go, so the caller should try the whole batch again.
            Err(error) if error.kind == ErrorKind::Down && !is_history(op) => return Err(error),
            reply => replies.push(reply),
        }
    }
    if let Ok(Some(directory)) = &directory {
        if batch.needs_sync {
            directory.sync()?;
        }
        if ops.iter().any(|op| removes(op) && directory::is_hashed(&op.key)) {
            catalog::unregister_unused(directory, &directory.names().unwrap_or_default());
        }
    }
    Ok(replies)
}

impl Batch<'_> {
    fn apply(&mut self, directory: &Directory, op: &Op) -> Result<Reply> {
        if creates(&op.action) {
            catalog::register(directory, &op.key)?;
        }
        let name = match is_on_log(&op.action) {
            true => catalog::log_name(&op.key, &op.kind),
            false => catalog::record_name(&op.key, &op.kind),
        };
        let (deadline, no_entries) = (self.deadline_of(op), |()| Reply::Entries(Vec::new()));
        match &op.action {
            Action::Read => self.read(directory, &name, op).map(Reply::Record),
            Action::ReadForChange => {
                directory.open_or_add(GUARD)?;
                self.reserve(directory, &name)?;
                self.read(directory, &name, op).map(Reply::Record)
            }
            Action::Write { condition, text, .. } => {
                self.write(directory, &name, op, condition, text.as_deref()).map(Reply::Record)
            }
            Action::Log { text: None, .. } if !directory.path_of(&name).exists() => {
                Ok(no_entries(()))
            }
            Action::Log { at, id, text, keep, most } => {
                self.session.has_logged = true;
                let at = at.unwrap_or_else(Micros::local_now);
                let change = Change { at, id, text: text.as_deref(), keep: *keep, most: *most };
                logs::write(directory, &name, &change, deadline).map(no_entries)
            }
            Action::Tail(count) => {
                logs::tail(directory, &name, *count, deadline).map(Reply::Entries)
            }
            Action::ClearLog => logs::clear(directory, &name, deadline).map(no_entries),
        }
    }

    fn deadline_of(&self, op: &Op) -> Instant {
        match is_history(op) {
            true => self.deadline.min(Instant::now() + LONGEST_HISTORY_WAIT),
            false => self.deadline,
        }
    }

    fn reserve(&mut self, directory: &Directory, name: &str) -> Result<()> {
        let room = Room::reserve(directory, name, self.session.reserved.remove(name))?;
        self.session.reserved.insert(name.to_owned(), room);
        Ok(())
    }

    fn read(&self, directory: &Directory, name: &str, op: &Op) -> Result<Option<String>> {
        // A write in place must not be seen half done.
        let guard = if directory.is_sticky() { directory.open_if_present(GUARD)? } else { None };
        if let Some(guard) = &guard {
            let path = directory.path_of(GUARD);
            blocking::lock(guard, &path, File::try_lock_shared, self.deadline_of(op))?;
        }
        // A crash can leave a record empty if it was never synced.
        Ok(records::read(directory, name)?.filter(|text| !(is_history(op) && text.is_empty())))
    }

    /// Returns the record as it was.
    fn write(
        &mut self,
        directory: &Directory,
        name: &str,
        op: &Op,
        condition: &Condition,
        text: Option<&str>,
    ) -> Result<Option<String>> {
        let guard = directory.open_or_add(GUARD)?;
        blocking::lock(&guard, &directory.path_of(GUARD), File::try_lock, self.deadline_of(op))?;
        let found = match (records::read(directory, name), condition, text) {
            (Err(_), Condition::Always, None) => Some(String::new()),
            (found, ..) => found?,
        };
        if !condition.holds(found.as_deref(), text) {
            return Ok(found);
        }
        let durably = !is_history(op);
        self.needs_sync |= durably;
        match text {
            _ if found.as_deref() == text => {}
            None => records::remove(directory, name)?,
            Some(text) => {
                let reserved = self.session.reserved.remove(name);
                let renews = reserved.is_some() && self.afterwards == Afterwards::MayWriteAgain;
                Room::find(directory, name, reserved)?.write(directory, name, text, durably)?;
                if renews {
                    self.reserve(directory, name)?;
                }
            }
        }
        if self.store.is_local() && SHOWN_KINDS.contains(&op.kind.as_str()) {
            // The record is written. Without the copy, only other users do not learn of it.
            let _ = other_users::update_copy(self.store, name, text);
        }
        Ok(found)
    }
}

fn creates(action: &Action) -> bool {
    matches!(
        action,
        Action::ReadForChange
            | Action::Write { text: Some(_), .. }
            | Action::Log { text: Some(_), .. }
    )
}

fn removes(op: &Op) -> bool {
    matches!(op.action, Action::Write { text: None, .. } | Action::ClearLog)
}

fn is_on_log(action: &Action) -> bool {
    matches!(action, Action::Log { .. } | Action::Tail(_) | Action::ClearLog)
}

fn is_history(op: &Op) -> bool {
    is_on_log(&op.action) || op.kind == LAST_SUCCESS
}
