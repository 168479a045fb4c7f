//! The one table of outcomes and exit codes.

use super::error::{Error, ErrorKind};
use crate::sys::Exit;
use crate::sys::signals::Signal;
use serde::{Deserialize, Serialize};
use std::fmt::Display;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    Finished(Exit),
    Skipped,
    Busy,
    Timeout,
    Superseded,
    Exhausted,
    Interrupted(Signal),
    Lost,
    Stopped,
    MaxRuntime,
    Usage,
    Unavailable,
    CannotExecute,
    NotFound,
}

impl Kind {
    /// The name in events, and the exit unless the user chose another.
    pub fn row(self) -> (&'static str, Exit) {
        match self {
            Self::Finished(exit) => ("finished", exit),
            Self::Skipped => ("skipped", Exit::SUCCESS),
            Self::Busy => ("busy", Exit::Code(75)),
            Self::Timeout => ("timeout", Exit::Code(121)),
            Self::Superseded => ("superseded", Exit::Code(75)),
            Self::Exhausted => ("exhausted", Exit::Code(123)),
            Self::Interrupted(signal) => ("interrupted", Exit::Signal(signal)),
            Self::Lost => ("lost", Exit::Code(122)),
            Self::Stopped => ("stopped", Exit::Code(122)),
            Self::MaxRuntime => ("max-runtime", Exit::Code(124)),
            Self::Usage => ("usage", Exit::Code(64)),
            Self::Unavailable => ("unavailable", Exit::Code(69)),
            Self::CannotExecute => ("cannot-execute", Exit::Code(126)),
            Self::NotFound => ("not-found", Exit::Code(127)),
        }
    }

    pub fn exit(self) -> Exit {
        self.row().1
    }

    /// Whether the lock simply did its work, which is what `-q` keeps quiet about.
    pub fn is_routine(self) -> bool {
        matches!(
            self,
            Self::Skipped | Self::Busy | Self::Timeout | Self::Superseded | Self::Exhausted
        )
    }

    pub fn is_success(self) -> bool {
        self == Self::Finished(Exit::SUCCESS)
    }

    pub fn because(self, message: impl Into<String>) -> Outcome {
        Outcome { kind: self, message: Some(message.into()) }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outcome {
    pub kind: Kind,
    /// The cause and the next step. A command that ended by itself needs none.
    pub message: Option<String>,
}

impl Outcome {
    pub fn finished(exit: Exit) -> Self {
        Self { kind: Kind::Finished(exit), message: None }
    }

    pub fn unavailable(store: impl Display, error: Error) -> Self {
        let advice = match error.kind {
            ErrorKind::Broken => "; check the URL's scheme and port, and the server's log",
            ErrorKind::Down | ErrorKind::Refused => "",
        };
        Kind::Unavailable.because(format!("cannot use {store}: {error}{advice}"))
    }
}

impl From<anyhow::Error> for Outcome {
    fn from(error: anyhow::Error) -> Self {
        Kind::Usage.because(format!("{error:#}"))
    }
}

impl From<std::io::Error> for Outcome {
    fn from(error: std::io::Error) -> Self {
        Kind::Unavailable.because(format!("the system refused lockrun a resource: {error}"))
    }
}

#[derive(Clone, Copy, Default)]
pub struct ExitCodes {
    pub busy: Option<u8>,
    pub timeout: Option<u8>,
}

impl ExitCodes {
    pub fn exit_for(self, kind: Kind) -> Exit {
        let chosen = match kind {
            Kind::Busy | Kind::Superseded => self.busy,
            Kind::Timeout => self.timeout,
            _ => None,
        };
        chosen.map_or(kind.exit(), Exit::Code)
    }
}
