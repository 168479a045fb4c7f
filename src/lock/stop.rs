//! Looking at other people's locks, and ending them.

use crate::model::{Key, LockState, Result};
use crate::net::within;
use crate::store::Store;
use crate::sys::clock::Moment;
use std::time::Duration;
use tokio::time::sleep;

/// How long a lockrun that has only just got the lock may take to say who it is.
const INTRODUCTION: Duration = Duration::from_millis(5);
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

pub async fn look(store: &mut dyn Store, key: &Key) -> Result<LockState> {
    let mut once = async || {
        Ok(store.survey(Some(key)).await?.pop().unwrap_or_else(|| LockState::free(key.clone())))
    };
    let state = once().await?;
    if state.holders.iter().all(|holder| holder.owner().is_some()) {
        return Ok(state);
    }
    sleep(INTRODUCTION).await;
    once().await
}

pub async fn ask_holders_to_stop(store: &mut dyn Store, state: &LockState) -> Result<()> {
    for holder in &state.holders {
        store.ask_to_stop(&state.key, holder).await?;
    }
    Ok(())
}

/// Returns when these holders have gone. A waiter may hold the lock by then, and is left alone.
pub async fn stop(store: &mut dyn Store, mut state: LockState, limit: Duration) -> Result<()> {
    let tokens: Vec<_> =
        state.holders.iter().filter_map(|holder| Some(holder.owner()?.token.clone())).collect();
    let began = Moment::now();
    while !state.holders.is_empty() {
        within(limit, ask_holders_to_stop(store, &state)).await?;
        sleep((began.elapsed() / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
        state = within(limit, look(store, &state.key)).await?;
        state
            .holders
            .retain(|holder| holder.owner().is_some_and(|owner| tokens.contains(&owner.token)));
    }
    Ok(())
}
