//! Records as files, each replaced whole.

use super::directory::{self, Directory, Location};
use super::failed;
use crate::model::{Error, Result};
use crate::store::RecordId;
use rustix::fs::{Access, OFlags};
use std::io::{Read, Write};

const LARGEST: u64 = 1 << 20;

pub fn prepare(store: &Location) -> Result<()> {
    let location = store.of_records()?;
    Directory::create(&location)?;
    rustix::fs::access(location.path(), Access::WRITE_OK)
        .map_err(|error| failed("write in", location.path())(error.into()))
}

pub fn read(store: &Location, id: &RecordId) -> Result<Option<String>> {
    Directory::open(&store.of_records()?)?
        .map_or(Ok(None), |directory| read_file(&directory, &name(id)))
}

pub async fn swap(store: &Location, id: &RecordId, old: Option<&str>, new: &str) -> Result<bool> {
    let directory = Directory::create(&store.of_records()?)?;
    let writers = directory.open_or_add("records.guard")?;
    let (name, old, new) = (name(id), old.map(str::to_owned), new.to_owned());
    let swap = move || {
        let path = directory.path_of(&name);
        writers.lock().map_err(failed("lock", &path))?;
        if read_file(&directory, &name)? != old {
            return Ok(false);
        }
        let draft = format!("{name}.new");
        directory.remove(&draft)?;
        let replace = || {
            let mut file =
                directory.open_file(&draft, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?;
            file.write_all(new.as_bytes())?;
            file.sync_all()?;
            rustix::fs::renameat(&directory.handle, &draft, &directory.handle, &name)?;
            directory.handle.sync_all()
        };
        replace().map(|()| true).map_err(failed("write", &path))
    };
    tokio::task::spawn_blocking(swap).await.map_err(Error::refused)?
}

fn name(id: &RecordId) -> String {
    format!("{}.{}.json", directory::stem(&id.key), id.kind)
}

fn read_file(directory: &Directory, name: &str) -> Result<Option<String>> {
    let Some(file) = directory.open_if_present(name)? else { return Ok(None) };
    std::io::read_to_string(file.take(LARGEST))
        .map(Some)
        .map_err(failed("read", &directory.path_of(name)))
}
