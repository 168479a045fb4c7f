//! Looking at other people's locks, and ending them.

use super::Key;
use crate::store::{LockState, Result, Store, within};
use std::time::Duration;
use tokio::time::sleep;

const FIRST_LOOK: Duration = Duration::from_millis(5);
const SLOWEST_LOOK: Duration = Duration::from_millis(200);

pub async fn look(store: &mut dyn Store, key: &Key) -> Result<LockState> {
    let mut once = async || {
        Ok(store.survey(Some(key)).await?.pop().unwrap_or_else(|| LockState::free(key.clone())))
    };
    let state = once().await?;
    if state.holders.iter().all(|holder| holder.owner().is_some()) {
        return Ok(state);
    }
    // A lockrun that has only just got the lock has yet to say who it is.
    sleep(FIRST_LOOK).await;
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
    let mut pause = FIRST_LOOK;
    while !state.holders.is_empty() {
        within(limit, ask_holders_to_stop(store, &state)).await?;
        sleep(pause).await;
        state = within(limit, look(store, &state.key)).await?;
        state
            .holders
            .retain(|holder| holder.owner().is_some_and(|owner| tokens.contains(&owner.token)));
        pause = (pause * 2).min(SLOWEST_LOOK);
    }
    Ok(())
}
