//! libpq's other way to name a server: `host=db dbname='my app'`.

use super::url::{Url, has_stray_password};
use anyhow::{Context, Result, bail, ensure};

const QUOTE: &str =
    "write NAME=VALUE with spaces between, and a value that has spaces in 'single quotes'";

pub fn starts_with_keyword(text: &str) -> bool {
    let is_in_name = |character: char| character.is_ascii_lowercase() || character == '_';
    text.split_once('=').is_some_and(|(name, _)| name.trim_end().chars().all(is_in_name))
}

/// The result has only parameters.
pub fn parse(mut text: &str) -> Result<Url> {
    let mut parameters = Vec::new();
    while !text.is_empty() {
        let (name, rest) = text
            .split_once('=')
            .filter(|_| starts_with_keyword(text))
            .with_context(|| format!("parameter {} is malformed; {QUOTE}", parameters.len() + 1))?;
        let (name, (value, rest)) = (name.trim_end(), value(rest.trim_ascii_start())?);
        ensure!(!has_stray_password(name, &value), "a password is out of place; {QUOTE}");
        parameters.push((name.to_owned(), value));
        text = rest.trim_ascii_start();
    }
    Ok(Url { parameters, ..Url::default() })
}

/// The value at the start of `text`, and what follows it.
fn value(text: &str) -> Result<(String, &str)> {
    let quoted = text.strip_prefix('\'');
    let mut characters = quoted.unwrap_or(text).chars();
    let mut value = String::new();
    loop {
        match (characters.next(), quoted) {
            (Some('\\'), _) => value.extend(characters.next()),
            (Some('\''), Some(_)) | (None, None) => break,
            (Some(space), None) if space.is_ascii_whitespace() => break,
            (Some(character), _) => value.push(character),
            (None, Some(_)) => bail!("a quote is not closed; {QUOTE}"),
        }
    }
    Ok((value, characters.as_str()))
}
