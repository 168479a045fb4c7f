//! Linux itself. The only place for `unsafe`.

pub mod clock;
pub mod descriptors;
mod event_loop;
mod exit;
pub mod files;
pub mod kill_switch;
pub mod process;
pub mod random;
pub mod ranges;
pub mod signals;
pub mod spawn;
pub mod tree;
pub mod user;

pub use event_loop::{block_on, readable};
pub use exit::Exit;

use std::io;

/// Turns C's -1 into the error that `errno` holds.
fn check<T: PartialEq + From<i8>>(result: T) -> io::Result<T> {
    if result == T::from(-1) { Err(io::Error::last_os_error()) } else { Ok(result) }
}
