//! Errors from C.

use std::io;

/// Turns C's -1 into the error that `errno` holds.
pub fn check<T: PartialEq + From<i8>>(result: T) -> io::Result<T> {
    if result == T::from(-1) { Err(io::Error::last_os_error()) } else { Ok(result) }
}
