//! Argument errors as one line that shows no password.

use clap::error::{ContextKind, ContextValue, ErrorKind};
use std::error::Error;

pub fn one_line(mut error: clap::Error) -> String {
    let stray = matches!(error.kind(), ErrorKind::InvalidSubcommand | ErrorKind::UnknownArgument);
    let mut next_step = "see lockrun --help".to_owned();
    let context: Vec<_> = error.context().map(|(kind, value)| (kind, value.to_string())).collect();
    for (kind, text) in context {
        match kind {
            ContextKind::SuggestedArg | ContextKind::SuggestedSubcommand => {
                next_step = format!("did you mean {text}?")
            }
            ContextKind::InvalidArg
            | ContextKind::InvalidSubcommand
            | ContextKind::InvalidValue => {
                if text.contains("://") || text.contains('@') || text.contains("password") {
                    error.insert(kind, ContextValue::String("…".into()));
                }
                if stray && !text.starts_with('-') {
                    next_step = "a name goes after --key, a lock file after --raw-key, and a \
                                 command goes after --, as in: lockrun --key NAME -- COMMAND"
                        .into();
                }
            }
            _ => {}
        }
    }
    let rendered = error.to_string();
    let cause = rendered.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
    format!("{}; {next_step}", cause.split_whitespace().collect::<Vec<_>>().join(" "))
}

/// An older C program is also named lockrun, and its users will type its option.
pub(super) fn lockfile(_: &str) -> Result<String, Box<dyn Error + Send + Sync>> {
    Err("that option belongs to the older C lockrun; use --raw-key PATH to lock the same file"
        .into())
}

/// flock's `-u`.
pub(super) fn unlock(_: &str) -> Result<String, Box<dyn Error + Send + Sync>> {
    Err("to end a lock that `lockrun acquire` took, use `lockrun release HANDLE`".into())
}

/// flock's `-F`.
pub(super) fn no_fork(_: &str) -> Result<String, Box<dyn Error + Send + Sync>> {
    Err("lockrun must stay to supervise the job, and passes signals on to it; leave it out".into())
}
