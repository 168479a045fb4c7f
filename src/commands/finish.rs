//! How a command ends: its output, its last line and its exit.

use crate::model::outcome::Outcome;
use crate::report::{Reporter, page};
use crate::sys::Exit;
use crate::sys::signals::{self, SIGPIPE};

/// A command that fails has an outcome too.
pub type Result<T = Outcome> = std::result::Result<T, Outcome>;

/// Runs a command that has no job.
pub fn without_job(command: impl FnOnce(&mut Reporter) -> Result) -> Exit {
    signals::ignore(SIGPIPE);
    let mut reporter = Reporter::default();
    let result = command(&mut reporter);
    conclude(reporter, result)
}

pub fn conclude(reporter: Reporter, result: Result) -> Exit {
    // Any job has gone by now, so a closed stderr must not change the exit.
    signals::ignore(SIGPIPE);
    reporter.conclude(result.unwrap_or_else(|failure| failure))
}

pub fn success() -> Outcome {
    Outcome::finished(Exit::SUCCESS)
}

pub fn print(text: &str) -> Result {
    page::print(text).map(|()| success())
}
