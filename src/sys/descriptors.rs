//! The descriptors that lockrun's caller left open, or closed.

use rustix::fs::{Mode, OFlags};
use std::os::fd::{AsRawFd, IntoRawFd, RawFd};

/// Fills a closed stdin, stdout or stderr until `exec`, so that no message lands in a lock file.
pub fn reserve_standard() {
    while let Ok(lowest) =
        rustix::fs::open("/dev/null", OFlags::RDWR | OFlags::CLOEXEC, Mode::empty())
    {
        if lowest.as_raw_fd() > libc::STDERR_FILENO {
            break;
        }
        let _ = lowest.into_raw_fd();
    }
}

pub(super) fn all_open() -> Vec<RawFd> {
    let entries = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// Points the inherited descriptors at /dev/null, so that nobody waits for lockrun to close a pipe.
pub fn redirect_inherited_to_null(keep: Option<RawFd>) {
    let Ok(null) = std::fs::File::options().read(true).write(true).open("/dev/null") else {
        return;
    };
    for fd in all_open().into_iter().filter(|&fd| Some(fd) != keep) {
        // SAFETY: lockrun opens everything with CLOEXEC, so no Rust value owns a descriptor without it.
        unsafe {
            if libc::fcntl(fd, libc::F_GETFD) == 0 {
                libc::dup2(null.as_raw_fd(), fd);
            }
        }
    }
}
