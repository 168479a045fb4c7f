//! How a process ended.

use super::signals::{self, Signal};
use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Exit {
    Code(u8),
    Signal(Signal),
}

impl Exit {
    pub const SUCCESS: Self = Self::Code(0);

    /// The status as a shell shows it.
    pub fn code(self) -> u8 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => 128 + signal as u8,
        }
    }

    /// Ends this process in the same way.
    pub fn leave(self) -> ! {
        if let Self::Signal(signal) = self {
            // PID 1 survives this, and reports 128+n instead.
            signals::take_default_action(signal);
        }
        // SAFETY: `_exit` takes no pointers. It does not wait for a hung name lookup, as `exit` may.
        unsafe { libc::_exit(self.code().into()) }
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Code(code) => write!(out, "exited with status {code}"),
            Self::Signal(signal) => write!(out, "was killed by {}", signals::name(*signal)),
        }
    }
}
