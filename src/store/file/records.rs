//! Records as named files, each replaced whole.

use super::directory::{self, Directory, Location};
use super::draft::Draft;
use super::failure::failed;
use crate::model::{Error, Key, Result};
use crate::sys::files;
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

const LARGEST: u64 = 1 << 20;
/// The most that one change adds to a record.
const GROWTH: u64 = 8192;
/// Writers hold an exclusive `flock` on this file.
const GUARD: &str = "records.guard";

pub fn name(key: &Key, kind: &str) -> String {
    format!("{}.{kind}.json", directory::stem(key))
}

/// The records in one directory.
pub struct Records {
    location: Location,
    /// By the record's name.
    reserved: HashMap<String, Room>,
}

/// Where a record's next version will go.
enum Room {
    Draft(Draft),
    /// The record itself: in a sticky directory, another user's file can be written but not replaced.
    InPlace(File),
}

impl Records {
    pub fn new(location: Location) -> Self {
        Self { location, reserved: HashMap::new() }
    }

    pub async fn read(&self, name: &str) -> Result<Option<String>> {
        let Some(directory) = Directory::open(&self.location)? else { return Ok(None) };
        // A write in place must not be seen half done.
        let guard = if directory.is_sticky() { directory.open_if_present(GUARD)? } else { None };
        let Some(guard) = guard else { return read_file(&directory, name) };
        let name = name.to_owned();
        in_thread(move || {
            guard.lock_shared().map_err(failed("lock", &directory.path_of(GUARD)))?;
            read_file(&directory, &name)
        })
        .await
    }

    /// Fails unless the record can be written, and keeps room on the disk for that write.
    pub fn reserve(&mut self, name: &str) -> Result<()> {
        let directory = Directory::create(&self.location)?;
        directory.open_or_add(GUARD)?;
        let room = Room::reserve(&directory, name, self.reserved.remove(name))?;
        self.reserved.insert(name.to_owned(), room);
        Ok(())
    }

    /// Writes `new` if the record still is `old`, and says whether it did.
    pub async fn swap(&mut self, name: &str, old: Option<&str>, new: &str) -> Result<bool> {
        let directory = Directory::create(&self.location)?;
        let guard = directory.open_or_add(GUARD)?;
        let reserved = self.reserved.remove(name);
        let (name, old, new) = (name.to_owned(), old.map(str::to_owned), new.to_owned());
        in_thread(move || {
            guard.lock().map_err(failed("lock", &directory.path_of(GUARD)))?;
            if read_file(&directory, &name)? != old {
                return Ok(false);
            }
            let written = match Room::reserve(&directory, &name, reserved)? {
                Room::Draft(draft) => draft.commit(&directory, &name, &new),
                Room::InPlace(file) => overwrite(&file, &new),
            };
            written.map(|()| true).map_err(failed("write", &directory.path_of(&name)))
        })
        .await
    }
}

impl Room {
    fn reserve(directory: &Directory, name: &str, earlier: Option<Self>) -> Result<Self> {
        let path = directory.path_of(name);
        let record = path.symlink_metadata().ok();
        let room = match earlier {
            _ if record.as_ref().is_some_and(|record| !directory.may_replace(record)) => {
                Self::InPlace(directory.open_or_add(name)?)
            }
            Some(Self::Draft(draft)) if draft.exists() => Self::Draft(draft),
            _ => Self::Draft(Draft::create(directory, name).map_err(failed("write", &path))?),
        };
        let (Self::Draft(Draft { file, .. }) | Self::InPlace(file)) = &room;
        let size = record.map_or(0, |record| record.len().min(LARGEST)) + GROWTH;
        files::allocate(file, size).map_err(failed("make room for", &path))?;
        Ok(room)
    }
}

/// One write, padded with spaces over the old text, so that the file is JSON at every step.
fn overwrite(file: &File, text: &str) -> io::Result<()> {
    let mut padded = text.as_bytes().to_vec();
    padded.resize(text.len().max(file.metadata()?.len().min(LARGEST) as usize), b' ');
    file.write_all_at(&padded, 0)?;
    file.set_len(text.len() as u64)?;
    file.sync_all()
}

pub fn read_file(directory: &Directory, name: &str) -> Result<Option<String>> {
    let Some(file) = directory.open_if_present(name)? else { return Ok(None) };
    io::read_to_string(file.take(LARGEST))
        .map(Some)
        .map_err(failed("read", &directory.path_of(name)))
}

/// A blocked `flock` cannot be cancelled, so callers could not put a deadline on it otherwise.
async fn in_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (done, result) = tokio::sync::oneshot::channel();
    std::thread::Builder::new()
        .spawn(move || drop(done.send(work())))
        .map_err(|error| Error::refused(format!("cannot start a thread: {error}")))?;
    result.await.map_err(Error::refused)?
}
