//! stdout, for the commands that have no job. A reader that stops early is no error.

use super::printable;
use crate::model::outcome::{Kind, Outcome};
use clap::builder::styling::Style;
use std::io::{ErrorKind, IsTerminal, Write, stdout};
use tabwriter::TabWriter;

pub fn print(text: &str) -> Result<(), Outcome> {
    written(stdout().write_all(text.as_bytes()))
}

pub fn written(result: std::io::Result<()>) -> Result<(), Outcome> {
    match result.and_then(|()| stdout().flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Kind::Unavailable.because(format!("cannot write to stdout: {error}")))
        }
        _ => Ok(()),
    }
}

pub fn paint(style: Style, text: &str) -> String {
    let unwanted = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
        || std::env::var_os("TERM").is_some_and(|term| term == "dumb");
    if stdout().is_terminal() && !unwanted {
        format!("{style}{text}{style:#}")
    } else {
        text.to_owned()
    }
}

pub fn table<const COLUMNS: usize>(
    heading: [&str; COLUMNS],
    rows: impl IntoIterator<Item = [String; COLUMNS]>,
) -> String {
    let mut aligned = TabWriter::new(Vec::new());
    for row in [heading.map(String::from)].into_iter().chain(rows) {
        let _ = writeln!(aligned, "{}", row.map(|cell| printable(&cell)).join("\t"));
    }
    let text = String::from_utf8_lossy(&aligned.into_inner().unwrap_or_default()).into_owned();
    let (heading, rows) = text.split_once('\n').unwrap_or_default();
    format!("{}\n{rows}", paint(Style::new().bold(), heading))
}
