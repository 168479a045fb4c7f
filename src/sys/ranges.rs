//! Locks on byte ranges. They belong to the open file, and do not interact with its `flock`.

use super::errno::check;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;

#[derive(Clone, Copy)]
pub enum Access {
    Shared = libc::F_RDLCK as isize,
    Exclusive = libc::F_WRLCK as isize,
    Unlocked = libc::F_UNLCK as isize,
}

/// False if another open file has a lock in the way.
pub fn try_set(file: &File, range: Range<u64>, access: Access) -> io::Result<bool> {
    match request(file, libc::F_OFD_SETLK, range, access) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(false),
        result => result.map(|_| true),
    }
}

pub fn wait_to_own(file: &File, range: Range<u64>) -> io::Result<()> {
    request(file, libc::F_OFD_SETLKW, range, Access::Exclusive).map(drop)
}

/// The parts of `range` that other open files have locked, in order. Looking takes no lock.
pub fn locked(file: &File, range: Range<u64>) -> io::Result<Vec<Range<u64>>> {
    let (mut found, mut unsearched) = (Vec::new(), vec![range]);
    while let Some(range) = unsearched.pop() {
        if let Some(lock) = any_locked(file, range.clone())? {
            unsearched.extend([range.start..lock.start, lock.end..range.end]);
            found.push(lock);
        }
    }
    found.sort_by_key(|lock| lock.start);
    Ok(found)
}

/// Where the last of other open files' locks in `range` ends, or the range's start if there is
/// none. Its steps double and halve, so it does not visit every lock.
pub fn end_of_last(file: &File, range: Range<u64>) -> io::Result<u64> {
    let (mut end, mut skip) = (range.start, 0);
    loop {
        match any_locked(file, end + skip..range.end)? {
            Some(lock) => (end, skip) = (lock.end, 2 * skip + 1),
            None if skip == 0 => return Ok(end),
            None => skip /= 2,
        }
    }
}

pub fn any_locked(file: &File, range: Range<u64>) -> io::Result<Option<Range<u64>>> {
    if range.is_empty() {
        return Ok(None);
    }
    let lock = request(file, libc::F_OFD_GETLK, range.clone(), Access::Exclusive)?;
    let end = if lock.l_len == 0 { range.end } else { (lock.l_start + lock.l_len) as u64 };
    let overlap = range.start.max(lock.l_start as u64)..range.end.min(end);
    Ok((lock.l_type != Access::Unlocked as i16).then_some(overlap))
}

fn request(
    file: &File,
    command: libc::c_int,
    range: Range<u64>,
    access: Access,
) -> io::Result<libc::flock> {
    let mut lock = libc::flock {
        l_type: access as i16,
        l_whence: libc::SEEK_SET as i16,
        l_start: range.start as _,
        l_len: (range.end - range.start) as _,
        l_pid: 0,
    };
    // SAFETY: the file is open, and these commands take a pointer to a `flock`.
    check(unsafe { libc::fcntl(file.as_raw_fd(), command, &mut lock) })?;
    Ok(lock)
}
