//! The store's directory, and the names of the files in it.

use super::failure::failed;
use crate::model::{Error, Key, Result};
use crate::net::url;
use crate::sys::{files, user};
use anyhow::{Context, ensure};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rustix::fs::{AtFlags, Mode, OFlags};
use std::fmt;
use std::fs::{File, Metadata};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

const LOCAL: &str = "/var/tmp/lockrun";
const LONGEST_STEM: usize = 200;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b':');
/// Linux ignores this bit on a plain file. It marks the files that lockrun made, and may delete.
pub const OURS: Mode = Mode::SVTX;
pub const LOCK_SUFFIX: &str = ".lock";
pub const TABLE_SUFFIX: &str = ".board";

#[derive(Clone)]
pub struct Location {
    path: PathBuf,
    /// Under sudo this may be another user's home, where what we make must be that user's.
    is_in_home: bool,
}

impl Location {
    pub fn local() -> Self {
        Self { path: LOCAL.into(), is_in_home: false }
    }

    /// Reads what follows `file://`.
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        let path = text.strip_prefix("localhost").unwrap_or(text);
        ensure!(
            path.starts_with('/'),
            "a file URL needs three slashes and an absolute path: file:///DIR"
        );
        Ok(Self { path: Path::new(&url::decode(path)?).components().collect(), is_in_home: false })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Records must outlast the cleaners of /var/tmp, and be safe from its other users.
    pub(super) fn of_records(&self) -> Result<Self> {
        if !self.is_local() {
            return Ok(self.clone());
        }
        let home = user::home().ok_or_else(|| {
            Error::refused("there is no home directory to keep records in; set HOME")
        })?;
        Ok(Self { path: home.join(".local/state/lockrun"), is_in_home: true })
    }

    /// Never true of `local`, which keeps records in a home directory.
    pub fn anyone_can_write_records(&self) -> bool {
        !self.is_local() && self.path.metadata().is_ok_and(|status| status.mode() & 0o002 != 0)
    }

    pub(super) fn is_local(&self) -> bool {
        self.path == Path::new(LOCAL)
    }
}

impl fmt::Display for Location {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if self.is_local() {
            write!(out, "local ({LOCAL})")
        } else {
            write!(out, "file://{}", self.path.display())
        }
    }
}

pub struct Directory {
    pub handle: File,
    path: PathBuf,
    status: Metadata,
}

impl Directory {
    pub fn open(location: &Location) -> Result<Option<Self>> {
        let path = location.path();
        let handle = match files::open_named(path, OFlags::RDONLY) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened.map_err(failed("open the directory", path))?,
        };
        let status = handle.metadata().map_err(failed("open the directory", path))?;
        if !status.is_dir() {
            return Err(Error::refused(format!("{} is not a directory", path.display())));
        }
        Ok(Some(Self { handle, path: path.to_owned(), status }))
    }

    pub fn create(location: &Location) -> Result<Self> {
        loop {
            if let Some(directory) = Self::open(location)? {
                return Ok(directory);
            }
            let created = match location.is_local() {
                true => files::create_public_directory(location.path()),
                false if location.is_in_home => files::create_directory_for_owner(location.path()),
                false => std::fs::create_dir_all(location.path()),
            };
            created.map_err(failed("create the directory", location.path()))?;
        }
    }

    pub fn path_of(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    pub fn open_file(&self, name: &str, flags: OFlags) -> std::io::Result<File> {
        // Whoever may write the directory may use its files.
        files::open_in(&self.handle, name, flags, Mode::from(self.status.mode() & 0o666) | OURS)
    }

    pub fn is_sticky(&self) -> bool {
        Mode::from(self.status.mode()).contains(Mode::SVTX)
    }

    /// In a sticky directory, only root and the owners of the file and of the directory may.
    pub fn may_replace(&self, file: &Metadata) -> bool {
        !self.is_sticky() || [0, file.uid(), self.status.uid()].contains(&user::id())
    }

    /// Opens a file that lockrun may write. It must be one that lockrun made.
    pub fn open_or_add(&self, name: &str) -> Result<File> {
        let opened = self.open_file(name, OFlags::RDWR | OFlags::CREATE).and_then(|file| {
            match is_ours(&file) {
                true => Ok(file),
                false => Err(std::io::Error::other("lockrun did not make it; move it away")),
            }
        });
        opened.map_err(failed("open", &self.path_of(name)))
    }

    pub fn open_if_present(&self, name: &str) -> Result<Option<File>> {
        match self.open_file(name, OFlags::RDONLY) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            opened => opened.map(Some).map_err(failed("open", &self.path_of(name))),
        }
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        match rustix::fs::unlinkat(&self.handle, name, AtFlags::empty()) {
            Ok(()) | Err(rustix::io::Errno::NOENT) => Ok(()),
            Err(error) => Err(failed("remove", &self.path_of(name))(error.into())),
        }
    }

    pub fn names(&self) -> Result<Vec<String>> {
        let entries = std::fs::read_dir(&self.path).map_err(failed("list", &self.path))?;
        Ok(entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok()).collect())
    }
}

pub fn is_ours(file: &File) -> bool {
    file.metadata().is_ok_and(|status| status.is_file() && Mode::from(status.mode()).contains(OURS))
}

pub fn encode(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

/// What all of a key's files are called, up to their suffix.
pub fn stem(key: &Key) -> String {
    let start = match key {
        Key::Name(name) => match encode(name) {
            whole if whole.len() <= LONGEST_STEM => return whole,
            long => long[..160].to_owned(),
        },
        Key::Raw(_) => "raw".to_owned(),
    };
    format!("{start}~{:032x}", Key::digest(key.text()))
}

pub fn lock_name(key: &Key) -> String {
    stem(key) + LOCK_SUFFIX
}

pub fn table_name(key: &Key) -> String {
    stem(key) + TABLE_SUFFIX
}

/// Resolves the directory. A link at the end is resolved only where no other user could have put it.
pub fn normalise_raw(path: &str) -> anyhow::Result<String> {
    let given = std::path::absolute(path)?;
    let whole = given.canonicalize().ok().filter(|_| !files::is_exposed(&given));
    let resolved = whole
        .or_else(|| Some(given.parent()?.canonicalize().ok()?.join(given.file_name()?)))
        .unwrap_or(given);
    let resolved =
        resolved.into_os_string().into_string().ok().context("its full path is not UTF-8")?;
    Key::check_text(&resolved).map(|()| resolved)
}
