//! The lines of a log: `AT NEWEST EXPIRES LIMIT ID TEXT`, with no TEXT for a removal.
//!
//! A later line replaces an earlier one that has the same AT and ID. Each line also sums up the log
//! so far, so that neither a writer nor a reader of the newest entries needs the whole file.

use crate::model::Micros;
use crate::store::Entry;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use std::cmp::Reverse;
use std::fmt;
use std::io;

const ESCAPED_IN_TEXT: &AsciiSet = &CONTROLS.add(b'%');
const ESCAPED_IN_ID: &AsciiSet = &ESCAPED_IN_TEXT.add(b' ');

/// About a line and all the lines before it.
#[derive(Clone, Copy, Default)]
pub struct Summary {
    /// No entry is newer.
    pub newest: Micros,
    /// No entry need be kept after this.
    pub expires: Micros,
    /// The size in bytes at which the log is next compacted.
    pub limit: u64,
}

/// Its ID and text are escaped.
#[derive(Clone, Copy)]
pub struct Line<'a> {
    pub at: Micros,
    pub summary: Summary,
    pub id: &'a str,
    pub text: Option<&'a str>,
}

pub fn escape_id(id: &str) -> String {
    utf8_percent_encode(id, ESCAPED_IN_ID).to_string()
}

pub fn escape_text(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED_IN_TEXT).to_string()
}

impl<'a> Line<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let mut fields = line.splitn(6, ' ');
        let mut number = || fields.next()?.parse().ok();
        let at = Micros(number()?);
        let summary =
            Summary { newest: Micros(number()?), expires: Micros(number()?), limit: number()? };
        Some(Self { at, summary, id: fields.next()?, text: fields.next() })
    }

    pub fn to_entry(self) -> Entry {
        let unescape = |text: &str| match text.contains('%') {
            true => percent_decode_str(text).decode_utf8_lossy().into_owned(),
            false => text.to_owned(),
        };
        Entry { at: self.at, id: unescape(self.id), text: unescape(self.text.unwrap_or_default()) }
    }
}

impl fmt::Display for Line<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Summary { newest, expires, limit } = self.summary;
        write!(out, "{} {} {} {limit} {}", self.at.0, newest.0, expires.0, self.id)?;
        self.text.map_or(Ok(()), |text| write!(out, " {text}"))?;
        writeln!(out)
    }
}

/// The complete lines, and the length of a last one that a crash cut short.
pub fn parse(bytes: &[u8]) -> io::Result<(Vec<Line<'_>>, usize)> {
    let end = bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
    let (complete, torn) = bytes.split_at(end);
    // Blocks that never reached the disk read as zeros.
    let is_only_torn = torn.first().is_none_or(|&byte| byte.is_ascii_digit() || byte == 0);
    let text = std::str::from_utf8(complete).ok().filter(|_| is_only_torn).ok_or_else(damaged)?;
    let lines = text.lines().filter(|line| !line.is_empty()).map(Line::parse);
    Ok((lines.collect::<Option<_>>().ok_or_else(damaged)?, torn.len()))
}

/// The entries that these lines leave, newest first.
pub fn entries(mut lines: Vec<Line<'_>>) -> Vec<Line<'_>> {
    lines.reverse();
    lines.sort_by_key(|line| Reverse((line.at, line.id)));
    lines.dedup_by_key(|line| (line.at, line.id));
    lines.retain(|line| line.text.is_some());
    lines
}

pub fn damaged() -> io::Error {
    io::Error::other("it is damaged; repair it, or clear it with `lockrun forget --all`")
}
