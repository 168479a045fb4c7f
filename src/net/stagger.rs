//! Trying alternatives in order of preference, without waiting out a silent one.

use futures_util::stream::{FuturesUnordered, StreamExt};
use std::collections::BTreeMap;
use std::pin::pin;
use std::time::Duration;
use tokio::time::sleep;

/// Returns the first success, or else the failures in the order of `attempts`.
///
/// Each attempt starts when the one before it has failed, or has had `head_start`. None starts
/// after a failure that `is_final`.
pub async fn stagger<T, E>(
    attempts: impl IntoIterator<Item = impl Future<Output = Result<T, E>>>,
    head_start: Duration,
    is_final: impl Fn(&E) -> bool,
) -> Result<T, Vec<E>> {
    let mut waiting = attempts.into_iter().enumerate().peekable();
    let mut running = FuturesUnordered::new();
    let mut failures = BTreeMap::new();
    while !failures.values().any(&is_final)
        && let Some((latest, attempt)) = waiting.next()
    {
        running.push(async move { (latest, attempt.await) });
        let mut lead = pin!(sleep(head_start));
        while !failures.contains_key(&latest) {
            tokio::select! {
                biased;
                Some((index, result)) = running.next() => match result {
                    Ok(value) => return Ok(value),
                    Err(error) => drop(failures.insert(index, error)),
                },
                () = &mut lead, if waiting.peek().is_some() => break,
            }
        }
    }
    while let Some((index, result)) = running.next().await {
        match result {
            Ok(value) => return Ok(value),
            Err(error) => drop(failures.insert(index, error)),
        }
    }
    Err(failures.into_values().collect())
}
