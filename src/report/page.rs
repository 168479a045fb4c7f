//! stdout, for the commands that have no job. A reader that stops early is no error.

use super::printable;
use crate::model::outcome::{Kind, Outcome};
use clap::builder::styling::Style;
use std::io::{ErrorKind, IsTerminal, Write, stdout};
use std::sync::LazyLock;
use unicode_width::UnicodeWidthStr;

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
    static HAS_COLOUR: LazyLock<bool> = LazyLock::new(|| {
        let unwanted = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || std::env::var_os("TERM").is_some_and(|term| term == "dumb");
        stdout().is_terminal() && !unwanted
    });
    if *HAS_COLOUR { format!("{style}{text}{style:#}") } else { text.to_owned() }
}

/// Text that is safe to print, and the room that it takes on the screen.
#[derive(Default)]
pub struct Cell {
    text: String,
    width: usize,
}

impl Cell {
    pub fn styled(style: Style, text: &str) -> Self {
        let text = printable(text);
        Self { width: text.width(), text: paint(style, &text) }
    }
}

impl From<String> for Cell {
    fn from(text: String) -> Self {
        Self::styled(Style::new(), &text)
    }
}

impl FromIterator<Cell> for Cell {
    fn from_iter<I: IntoIterator<Item = Cell>>(parts: I) -> Self {
        parts.into_iter().fold(Self::default(), |whole, part| Self {
            text: whole.text + &part.text,
            width: whole.width + part.width,
        })
    }
}

pub fn table<const COLUMNS: usize>(
    heading: [&str; COLUMNS],
    rows: impl IntoIterator<Item = [impl Into<Cell>; COLUMNS]>,
) -> String {
    let mut lines = vec![heading.map(|title| Cell::from(title.to_owned()))];
    lines.extend(rows.into_iter().map(|row| row.map(Into::into)));
    let widths: [usize; COLUMNS] =
        std::array::from_fn(|at| lines.iter().map(|line| line[at].width).max().unwrap_or(0));
    let mut page = String::new();
    for line in lines {
        let mut text = String::new();
        for (cell, width) in line.iter().zip(widths) {
            text += &cell.text;
            text += &" ".repeat(width - cell.width + 2);
        }
        let style = if page.is_empty() { Style::new().bold() } else { Style::new() };
        page += &paint(style, text.trim_end());
        page.push('\n');
    }
    page
}
