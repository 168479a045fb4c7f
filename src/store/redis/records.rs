//! Records as keys beside their lock.

use super::client::Client;
use super::keys::Keys;
use super::nodes::Call;
use super::reply::parse;
use crate::model::{Micros, Result};
use crate::store::RecordId;
use redis::cmd;
use std::time::Duration;

pub async fn read(client: &mut Client, id: &RecordId) -> Result<(Option<String>, Micros)> {
    let key = key_of(id);
    let calls = [cmd("GET").arg(&key).clone(), cmd("TIME")]
        .map(|command| Call { key: key.clone(), command });
    let mut replies = client.run(&calls).await?;
    let (seconds, micros): (u64, u64) = parse(replies.remove(1))?;
    Ok((parse(replies.remove(0))?, Micros(micros) + Duration::from_secs(seconds)))
}

pub async fn swap(
    client: &mut Client,
    id: &RecordId,
    old: Option<&str>,
    new: &str,
) -> Result<bool> {
    let key = key_of(id);
    let lifetime = id.lifetime.map(|lifetime| lifetime.as_millis() as u64 + 1000);
    let mut swap = cmd("EVAL");
    swap.arg(include_str!("swap.lua")).arg(1).arg(&key);
    client.call(&key, swap.arg(old.unwrap_or("")).arg(new).arg(lifetime)).await
}

fn key_of(id: &RecordId) -> String {
    Keys::of(&id.key).beside(&id.kind)
}
