//! Looking at locks, and at the server that keeps them.

use super::client::Client;
use super::connection::parse;
use super::{keys, scripts};
use crate::duration;
use crate::lock::Key;
use crate::store::{Claim, Concern, Holder, LockState, Micros, Result};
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

pub async fn concerns(client: &mut Client) -> Result<Vec<Concern>> {
    let node = client.nodes.primaries().await?.pop().unwrap_or_else(|| client.nodes.node_of(""));
    let Ok(info) = parse::<redis::InfoDict>(client.nodes.ask(&node, &cmd("INFO")).await?) else {
        return Ok(vec![Concern::new(
            "This user may not run INFO, so eviction and persistence are unchecked, and each run waits 10 ms for a replica.",
            "ACL SETUSER name +info",
        )]);
    };
    let field = |name| info.get::<String>(name).unwrap_or_default();
    let mut concerns = Vec::new();
    if field("maxmemory") != "0" && field("maxmemory_policy") != "noeviction" {
        let problem = format!(
            "The eviction policy {} can drop a held lock when memory is full.",
            field("maxmemory_policy")
        );
        concerns.push(Concern::new(problem, "Set maxmemory-policy to noeviction."));
    }
    if field("aof_enabled") != "1" {
        let problem = "Without append-only persistence, a restart can forget --once and --rate records, and a job may run again.";
        concerns.push(Concern::new(problem, "Set appendonly to yes."));
    }
    Ok(concerns)
}
