//! What the user asks of a lock.

use super::{Key, Once, Rate};
use crate::cli::LockArgs;
use crate::duration;
use crate::settings::Settings;
use crate::store::{Address, Claim, Owner, PgScope};
use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

const MOST_KEYS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Exclusive,
    Shared,
    Slots(u16),
}

impl Mode {
    pub fn is_shared(self) -> bool {
        self != Self::Exclusive
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Exclusive => "exclusive",
            Self::Shared => "shared",
            Self::Slots(_) => "slot",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wait {
    No,
    For(Duration),
    Forever,
}

impl FromStr for Wait {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.eq_ignore_ascii_case("forever") {
            return Ok(Self::Forever);
        }
        let limit = duration::parse(text)?;
        Ok(if limit.is_zero() { Self::No } else { Self::For(limit) })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum OnLost {
    /// Stop the job and exit 122
    #[default]
    Stop,
    /// Stop the job, wait for the lock, and start the job again
    Retry,
    /// Leave the job running, and take the lock back when possible
    Continue,
}

pub struct Request {
    pub address: Address,
    pub claim: Claim,
    pub wait: Wait,
    pub replace: bool,
    pub on_lost: OnLost,
    pub once: Option<Once>,
    pub rate: Option<Rate>,
}

impl Request {
    pub fn new(
        args: &LockArgs,
        settings: &Settings,
        program: String,
        on_lost: OnLost,
        once: Option<Once>,
    ) -> Result<Self> {
        settings.require_shared_store()?;
        let mode = match (args.slots, args.shared) {
            (Some(slots), _) => Mode::Slots(slots),
            (None, true) => Mode::Shared,
            (None, false) => Mode::Exclusive,
        };
        let claim = Claim {
            keys: keys(args, settings)?,
            owner: Owner::this_process(program, mode),
            ttl: settings.ttl,
            connect_timeout: settings.connect_timeout,
            pg_scope: args.pg_scope.unwrap_or(PgScope::Session),
        };
        let (address, wait) = (settings.address.clone(), wait(args, on_lost)?);
        Ok(Self { address, claim, wait, replace: args.replace, on_lost, once, rate: args.rate })
    }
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
