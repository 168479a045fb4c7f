//! Looking at locks.

use super::client::Client;
use super::reply::parse;
use super::{keys, scripts};
use crate::model::{Holder, Key, LockState, Micros, Result, duration};
use crate::store::Claim;
use redis::{Value, cmd};
use std::collections::BTreeSet;
use std::time::Duration;

/// Keys for each round trip, so that other clients are served in between.
const BATCH: usize = 2500;

pub async fn one(client: &mut Client, claim: &Claim, key: &Key) -> Result<LockState> {
    state(key, client.run(&[scripts::call(scripts::LOOK, key, claim)]).await?.remove(0))
}

pub async fn all(client: &mut Client, claim: &Claim) -> Result<Vec<LockState>> {
    let (mut found, mut digest) = (BTreeSet::new(), String::new());
    for node in client.nodes.primaries().await? {
        digest =
            parse(client.nodes.ask(&node, cmd("SCRIPT").arg("LOAD").arg(scripts::LOOK)).await?)?;
        let mut cursor = 0;
        loop {
            let mut scan = cmd("SCAN");
            scan.arg(cursor).arg("MATCH").arg(keys::PATTERN).arg("COUNT").arg(BATCH);
            let (next, stored): (u64, Vec<Vec<u8>>) = parse(client.nodes.ask(&node, &scan).await?)?;
            found.extend(
                stored.iter().filter_map(|stored| keys::lock_in_use(str::from_utf8(stored).ok()?)),
            );
            cursor = next;
            if cursor == 0 {
                break;
            }
        }
    }
    let mut states = Vec::new();
    for batch in Vec::from_iter(found).chunks(BATCH) {
        let calls: Vec<_> =
            batch.iter().map(|key| scripts::invoke("EVALSHA", &digest, key, claim)).collect();
        for (key, reply) in batch.iter().zip(client.nodes.run(&calls).await?) {
            states.extend(Some(state(key, reply)?).filter(LockState::is_in_use));
        }
    }
    Ok(states)
}

fn state(key: &Key, reply: Value) -> Result<LockState> {
    let (now, cards, waiters, expiry): (u64, Vec<String>, usize, i64) = parse(reply)?;
    let known = |card: &str| {
        let (since, owner) = card.split_once(' ')?;
        Some(Holder::lockrun(
            serde_json::from_str(owner).ok()?,
            Micros(since.parse().ok()?),
            Micros(now),
        ))
    };
    let foreign = || {
        let expires = |millis| {
            format!("its key expires in {}", duration::rough(Duration::from_millis(millis)))
        };
        Holder::Foreign {
            detail: u64::try_from(expiry).map_or("its key never expires".into(), expires),
            pid: None,
        }
    };
    Ok(LockState {
        key: key.clone(),
        holders: cards.iter().map(|card| known(card).unwrap_or_else(foreign)).collect(),
        waiters,
    })
}
