//! Turns the lock options and the settings into a request.

use crate::cli::LockArgs;
use crate::lock::{OnLost, Once, Request, Wait};
use crate::model::{HolderInfo, Key, Mode};
use crate::settings::Settings;
use crate::store::{Claim, PgScope};
use anyhow::{Result, bail, ensure};

const MOST_KEYS: usize = 64;

pub fn request(
    args: &LockArgs,
    settings: &Settings,
    program: String,
    on_lost: OnLost,
    once: Option<Once>,
) -> Result<Request> {
    settings.require_shared_store()?;
    let mode = match (args.slots, args.shared) {
        (Some(slots), _) => Mode::Slots(slots),
        (None, true) => Mode::Shared,
        (None, false) => Mode::Exclusive,
    };
    let claim = Claim {
        keys: keys(args, settings)?,
        owner: HolderInfo::this_process(program, mode),
        ttl: settings.ttl,
        connect_timeout: settings.connect_timeout,
        pg_scope: args.pg_scope.unwrap_or(PgScope::Session),
    };
    let (address, wait) = (settings.address.clone(), wait(args, on_lost)?);
    Ok(Request { address, claim, wait, replace: args.replace, on_lost, once, rate: args.rate })
}

/// Sorted, so that no two callers can each hold what the other waits for.
fn keys(args: &LockArgs, settings: &Settings) -> Result<Vec<Key>> {
    let named = args.key.iter().map(|name| settings.key(name));
    let mut keys = named
        .chain(args.raw_key.iter().map(|id| settings.raw_key(id)))
        .collect::<Result<Vec<_>>>()?;
    keys.sort();
    keys.dedup();
    ensure!(!keys.is_empty(), "no lock named; pass --key NAME");
    ensure!(keys.len() <= MOST_KEYS, "{} keys given, and the limit is {MOST_KEYS}", keys.len());
    Ok(keys)
}

fn wait(args: &LockArgs, on_lost: OnLost) -> Result<Wait> {
    let asked = args.wait.or(args.no_wait.then_some(Wait::No));
    Ok(match (asked, on_lost) {
        (None | Some(Wait::Forever), OnLost::Retry) => Wait::Forever,
        (Some(_), OnLost::Retry) => {
            bail!("--on-lost retry waits forever, so it cannot be used with -n or a shorter --wait")
        }
        (Some(Wait::No), _) if args.replace => bail!(
            "--replace waits for the holder to stop, so it cannot be used with -n or --wait 0"
        ),
        (None, _) if args.replace => Wait::Forever,
        _ => asked.unwrap_or(Wait::No),
    })
}
