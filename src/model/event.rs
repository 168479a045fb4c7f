//! The steps of a run.

use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "lowercase")]
pub enum Event {
    Waiting { reason: String },
    Acquired { fence: u64 },
    Started { pid: i32 },
    Notice { message: String },
    Warning { message: String },
    Released,
}

impl Event {
    pub fn is_warning(&self) -> bool {
        matches!(self, Self::Warning { .. })
    }
}

impl fmt::Display for Event {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Waiting { reason } => write!(out, "waiting: {reason}"),
            Self::Acquired { fence } => write!(out, "acquired the lock, with fence {fence}"),
            Self::Started { pid } => write!(out, "started the command as pid {pid}"),
            Self::Notice { message } => out.write_str(message),
            Self::Warning { message } => write!(out, "warning: {message}"),
            Self::Released => out.write_str("released the lock"),
        }
    }
}
