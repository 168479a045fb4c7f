//! Opening files where other users can plant links, and asking the kernel who uses them.

use super::errno::check;
use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, StatxAttributes, StatxFlags};
use rustix::io::Errno;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// Whether users other than ourselves and root can add names beside `path`.
pub fn is_exposed(path: &Path) -> bool {
    let directory = path.parent().filter(|parent| !parent.as_os_str().is_empty());
    directory.unwrap_or(Path::new(".")).metadata().is_ok_and(|directory| {
        directory.mode() & 0o022 != 0 || ![0, super::user::id()].contains(&directory.uid())
    })
}

/// Opens a path that the user named. Where others can write, it follows no link.
pub fn open_named(path: &Path, flags: OFlags) -> io::Result<File> {
    if !is_exposed(path) {
        return open_or_create(CWD, path, flags, || {
            rustix::fs::open(path, flags | ALWAYS, 0o666.into())
        });
    }
    let flags = flags | OFlags::NOFOLLOW;
    let file = open_or_create(CWD, path, flags, || {
        rustix::fs::open(path, flags | ALWAYS | OFlags::EXCL, 0o666.into())
    })?;
    refuse_hard_link(file)
}

/// Opens a plain file in `directory`, following no link. A new file gets exactly `mode`.
pub fn open_in(directory: &File, name: &str, flags: OFlags, mode: Mode) -> io::Result<File> {
    let flags = flags | OFlags::NOFOLLOW;
    let create = || {
        without_umask(|| rustix::fs::openat(directory, name, flags | ALWAYS | OFlags::EXCL, mode))
    };
    if flags.contains(OFlags::EXCL) {
        return Ok(create()?.into());
    }
    refuse_hard_link(open_or_create(directory, Path::new(name), flags, create)?)
}

/// NONBLOCK keeps a planted FIFO from hanging us.
const ALWAYS: OFlags = OFlags::CLOEXEC.union(OFlags::NOCTTY).union(OFlags::NONBLOCK);

/// `fs.protected_regular` refuses O_CREAT on another user's file, so that flag comes second.
fn open_or_create(
    directory: impl AsFd,
    path: &Path,
    flags: OFlags,
    create: impl Fn() -> Result<std::os::fd::OwnedFd, Errno>,
) -> io::Result<File> {
    loop {
        let opened = match rustix::fs::openat(
            &directory,
            path,
            (flags - OFlags::CREATE) | ALWAYS,
            Mode::empty(),
        ) {
            Err(Errno::NOENT) if flags.contains(OFlags::CREATE) => create(),
            opened => opened,
        };
        match opened {
            Err(Errno::EXIST) => {}
            // Someone holds a lease on the file for an instant; see `SoleUse`.
            Err(Errno::WOULDBLOCK) => std::thread::sleep(std::time::Duration::from_micros(200)),
            Err(Errno::LOOP) => {
                return Err(io::Error::other(
                    "it is a symbolic link, which lockrun does not follow here",
                ));
            }
            opened => return Ok(opened?.into()),
        }
    }
}

fn refuse_hard_link(file: File) -> io::Result<File> {
    let status = rustix::fs::fstat(&file)?;
    match FileType::from_raw_mode(status.st_mode) {
        FileType::RegularFile if status.st_nlink > 1 => Err(io::Error::other(
            "it is a hard link to another file, which lockrun does not follow here",
        )),
        _ => Ok(file),
    }
}

pub fn without_umask<T>(create: impl FnOnce() -> T) -> T {
    let umask = rustix::process::umask(Mode::empty());
    let created = create();
    rustix::process::umask(umask);
    created
}

/// Whether `path` leads to this very file.
pub fn names(path: &Path, file: &File) -> bool {
    let identity = |status: std::fs::Metadata| (status.dev(), status.ino());
    path.metadata()
        .map(identity)
        .is_ok_and(|named| file.metadata().map(identity).is_ok_and(|open| open == named))
}

/// Proof that no other process has a file open. Later opens wait until the file is closed.
pub struct SoleUse<'a>(&'a File);

impl<'a> SoleUse<'a> {
    pub fn claim(file: &'a File) -> io::Result<Self> {
        // SAFETY: the file is open, and the command takes an integer.
        check(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_WRLCK) })
            .map(|_| Self(file))
    }

    /// Whether another process has since asked to open the file.
    pub fn is_contested(&self) -> bool {
        // SAFETY: the file is open, and the command takes no argument.
        unsafe { libc::fcntl(self.0.as_raw_fd(), libc::F_GETLEASE) != libc::F_WRLCK }
    }
}

/// Whether systemd has given this unit a directory of its own at `path`.
pub fn is_private_tmp(path: &str) -> bool {
    let plain_directory = rustix::fs::statx(CWD, path, AtFlags::empty(), StatxFlags::empty())
        .is_ok_and(|status| {
            (status.stx_attributes_mask - status.stx_attributes)
                .contains(StatxAttributes::MOUNT_ROOT)
        });
    let is_private = |mount: &procfs::process::MountInfo| {
        let disconnected = mount.fs_type == "tmpfs"
            && mount.root != "/"
            && std::env::var_os("INVOCATION_ID").is_some();
        mount.mount_point == Path::new(path)
            && (mount.root.contains("systemd-private-") || disconnected)
    };
    !plain_directory
        && procfs::process::Process::myself()
            .and_then(|process| process.mountinfo())
            .is_ok_and(|mounts| mounts.iter().any(is_private))
}
