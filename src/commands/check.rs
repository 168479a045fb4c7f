//! `lockrun check`, which follows the rules of monitoring plugins: one line on stdout, whatever
//! happens, and an exit code of 0, 2 or 3.

use super::finish::Result;
use super::past::with_scope;
use super::with_store::{required_key, settings, with_store};
use crate::cli::{CheckArgs, Cli, StoreArgs};
use crate::lock::history;
use crate::model::duration;
use crate::model::outcome::Outcome;
use crate::report::history::describe;
use crate::report::{Reporter, page, printable};
use crate::sys::Exit;
use clap::CommandFactory;
use jiff::tz::TimeZone;
use std::ffi::OsString;

type Status = (&'static str, u8);

const OK: Status = ("OK", 0);
const CRITICAL: Status = ("CRITICAL", 2);
const UNKNOWN: Status = ("UNKNOWN", 3);

pub fn check(args: CheckArgs, outer: StoreArgs) -> Result {
    find_out(args, outer).map_or_else(unknown, |(status, text)| answer(status, &text))
}

/// Whether arguments that do not parse were meant for this command.
pub fn is_called(arguments: &[OsString]) -> bool {
    let matches = Cli::command().ignore_errors(true).try_get_matches_from(arguments);
    matches.is_ok_and(|matches| matches.subcommand_name() == Some("check"))
}

pub fn unknown(failure: Outcome) -> Result {
    answer(UNKNOWN, &failure.message.unwrap_or_default())
}

fn find_out(args: CheckArgs, outer: StoreArgs) -> Result<(Status, String)> {
    let settings = settings(args.store.or(outer))?;
    let key = required_key(&args.target, &settings, &mut Reporter::default())?;
    let (success, now) =
        with_store(&settings, Vec::new(), std::future::pending(), async |store| {
            history::last_success(store, &key, settings.connect_timeout).await
        })?;
    let (status, text) = match success {
        None => (CRITICAL, format!("{key} has no recorded success")),
        Some(success) => {
            let text =
                format!("{key} last succeeded {}", describe(&success, now, &TimeZone::system()));
            if now.since(success.at) <= args.max_age {
                (OK, text)
            } else {
                (CRITICAL, format!("{text}; the limit is {}", duration::exact(args.max_age)))
            }
        }
    };
    Ok((status, with_scope(text, &settings)))
}

fn answer((name, code): Status, text: &str) -> Result {
    let exit = |code| Outcome::finished(Exit::Code(code));
    page::print(&format!("{name}: {}\n", printable(text)))
        .map(|()| exit(code))
        .map_err(|failure| Outcome { message: failure.message, ..exit(UNKNOWN.1) })
}
