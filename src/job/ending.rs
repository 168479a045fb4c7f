//! How a job ended, and the outcome that follows from it.

use super::plan::Plan;
use crate::model::outcome::{Kind, Outcome};
use crate::model::{Lease, duration};
use crate::sys::Exit;
use std::fmt;

/// Why lockrun stopped a job.
#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    Lost(String),
    /// Says who asked.
    Asked(String),
    TimeUp,
}

#[derive(Debug)]
pub struct Ending {
    pub exit: Exit,
    pub cause: Option<Cause>,
    /// A signal asked for the end, so the job must not be started again.
    pub forbids_restart: bool,
    /// Exit 0 is no success: SIGTERM, SIGINT or SIGQUIT came at any time, or SIGHUP within the grace.
    pub was_told_to_end: bool,
    pub ran_unprotected: bool,
    pub lease: Option<Lease>,
}

impl fmt::Display for Cause {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Lost(reason) => write!(out, "lock lost: {reason}"),
            Self::Asked(by) => {
                write!(out, "`lockrun stop`, `release` or --replace asked for the lock ({by})")
            }
            Self::TimeUp => out.write_str("--max-runtime reached"),
        }
    }
}

impl Ending {
    pub fn outcome(&self, plan: &Plan) -> Outcome {
        let Some(cause) = &self.cause else { return Outcome::finished(self.exit) };
        let (kind, detail) = match cause {
            Cause::Lost(_) => (Kind::Lost, String::new()),
            Cause::Asked(_) => (Kind::Stopped, String::new()),
            Cause::TimeUp => (
                Kind::MaxRuntime,
                format!(" ({})", duration::exact(plan.max_runtime.unwrap_or_default())),
            ),
        };
        kind.because(format!("{cause}{detail}; the job was stopped"))
    }
}
