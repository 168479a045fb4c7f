//! Shared by the commands that use a store but run no job.

use super::finish::Result;
use crate::cli::{StoreArgs, Target};
use crate::model;
use crate::model::outcome::{Kind, Outcome};
use crate::model::{HolderInfo, Key, Mode};
use crate::report::Reporter;
use crate::settings::{Flags, Settings};
use crate::store::{self, Claim, PgScope, Store};
use crate::sys::block_on;
use crate::sys::signals::SIGINT;
use std::time::Duration;

/// How long the store may take to close, once the work is done.
const CLOSE_TIMEOUT: Duration = Duration::from_millis(500);

pub fn settings(store: StoreArgs) -> Result<Settings> {
    Ok(Settings::resolve(Flags { store, ..Flags::default() })?)
}

pub fn target_key(
    target: &Target,
    settings: &Settings,
    reporter: &mut Reporter,
) -> Result<Option<Key>> {
    let named = target.key.as_ref().or(target.name.as_ref()).map(|name| settings.key(name));
    let key = named.or(target.raw_key.as_deref().map(|id| settings.raw_key(id))).transpose()?;
    reporter.name_keys(key.as_slice());
    Ok(key)
}

/// Opens the store for `keys`, and closes it afterwards, even if `interrupt` ends the work early.
pub fn with_store<T>(
    settings: &Settings,
    keys: Vec<Key>,
    interrupt: impl Future<Output = Outcome>,
    work: impl AsyncFnOnce(&mut dyn Store) -> model::Result<T>,
) -> Result<T> {
    settings.require_shared_store()?;
    let claim = Claim {
        keys,
        owner: HolderInfo::this_process("lockrun".into(), Mode::Exclusive),
        ttl: settings.ttl,
        connect_timeout: settings.connect_timeout,
        pg_scope: PgScope::Session,
    };
    block_on(async {
        let mut store = settings.address.open(claim);
        let result = tokio::select! {
            biased;
            outcome = interrupt => Err(outcome),
            result = work(&mut *store) => result.map_err(|error| Outcome::unavailable(&settings.address, error)),
        };
        store::leave(store, CLOSE_TIMEOUT).await;
        result
    })?
}

pub async fn ctrl_c(consequence: &str) -> Outcome {
    let (pressed, mut presses) = tokio::sync::mpsc::unbounded_channel();
    if ctrlc::set_handler(move || _ = pressed.send(())).is_err() || presses.recv().await.is_none() {
        std::future::pending().await
    }
    Kind::Interrupted(SIGINT).because(format!("interrupted; {consequence}"))
}
