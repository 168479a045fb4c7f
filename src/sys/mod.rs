//! Linux itself. The only place for `unsafe`.

pub mod clock;
pub mod files;
pub mod kill_switch;
pub mod names;
pub mod process;
pub mod random;
pub mod ranges;
pub mod signals;
pub mod spawn;
pub mod tree;
pub mod user;

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// Lets the event loop wait until `source` can be read.
pub fn readable<T: AsFd + AsRawFd>(source: T) -> io::Result<AsyncFd<T>> {
    // SAFETY: by `AsFd`, the descriptor stays open for as long as `source` lives.
    Ok(unsafe { AsyncFd::register_with_interest(source, Interest::READABLE) }?)
}

/// Turns C's -1 into the error that `errno` holds.
fn check<T: PartialEq + From<i8>>(result: T) -> io::Result<T> {
    if result == T::from(-1) { Err(io::Error::last_os_error()) } else { Ok(result) }
}
