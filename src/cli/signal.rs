//! Signals as kill(1) takes them.

use crate::sys::signals::{self, SIGCONT, SIGSTOP, Signal};
use anyhow::{Context, Result, ensure};

pub fn parse(text: &str) -> Result<Signal> {
    let name = format!("SIG{}", text.to_ascii_uppercase().trim_start_matches("SIG"));
    let signal = (1..=libc::SIGRTMAX())
        .find(|&signal| signals::name(signal) == name || text.parse() == Ok(signal))
        .context("expected a signal's name or number, such as INT or 2")?;
    let only_pauses = signals::suspends(signal) || matches!(signal, SIGSTOP | SIGCONT);
    ensure!(!only_pauses, "that signal pauses or resumes a job, and cannot ask it to end");
    Ok(signal)
}
