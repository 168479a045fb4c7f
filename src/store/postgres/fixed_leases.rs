//! Writing fixed leases, and guarding them against software that knows only advisory locks.

use super::client::Client;
use super::ids::LockId;
use super::leases::{IS_OUT_OF_REACH, are_live, change, denied, info, row, timestamp};
use super::schema::{self, Leases, Schema};
use super::{advisory, label, session};
use crate::model::{Holding, Key, Result};

pub async fn prepare(client: &mut Client) -> Result<()> {
    let schema = Schema::read(&client.ask(&schema::make()).await?)?;
    let need = "a fixed lease needs the table lockrun.leases";
    match schema.leases {
        Leases::Usable => Ok(()),
        _ => Err(schema.refusal(need, "permission denied", client.target.role())),
    }
}

pub async fn write(client: &mut Client, key: &Key, lease: &Holding) -> Result<bool> {
    let (token, until) = (&lease.info.token, timestamp(lease.until.unwrap_or_default()));
    let current = format!(
        "{} AND revision = {} - 1 AND until > clock_timestamp()",
        row(key, token),
        lease.revision
    );
    let write = format!(
        "WITH new AS (SELECT {until} <= clock_timestamp() AS has_ended), \
         removed AS (DELETE FROM lockrun.leases USING new WHERE {current} AND has_ended RETURNING 1), \
         written AS (UPDATE lockrun.leases SET since = {}, until = {until}, info = {}, revision = revision + 1 \
           FROM new WHERE {current} AND NOT has_ended RETURNING 1) \
         SELECT CASE WHEN EXISTS (TABLE removed) THEN 'removed' WHEN EXISTS (TABLE written) THEN 'written' \
           WHEN EXISTS (SELECT FROM lockrun.leases WHERE {current} AND {IS_OUT_OF_REACH}) THEN 'denied' END",
        timestamp(lease.since),
        info(&lease.info)
    );
    let rows = client.ask(&change(&write)).await?;
    Schema::read(&rows)?.check_leases_are_visible(client.target.role())?;
    match rows.one("changed")?.text(0) {
        "denied" => return Err(denied(key)),
        "removed" => end_guard(client, key, token).await,
        "written" => {}
        _ => return Ok(false),
    }
    client.replicate().await.map(|()| true)
}

/// If this fails, the guard leaves when it next looks at its lease.
async fn end_guard(client: &mut Client, key: &Key, token: &str) {
    let guards = advisory::locks(&format!(
        "{} AND granted AND pid <> pg_backend_pid() AND pid IN \
         (SELECT pid FROM pg_stat_get_activity(NULL) WHERE starts_with(application_name, '{}'))",
        LockId::of(key).condition(),
        label::name_start(token)
    ));
    let _ = client.ask(&format!("SELECT pg_terminate_backend(pid) FROM {guards}")).await;
}

/// Keeps or takes the advisory lock of each key on which our lease is live, and no other.
pub async fn guard(client: &mut Client, slots: &[u16]) -> Result<()> {
    client.connect().await?;
    let mut sql = format!(
        "{}; {}; {}",
        client.leave_spent_place(),
        schema::inspect(),
        session::to_transaction()
    );
    let claim = &client.claim;
    for (index, lock) in client.locks().into_iter().enumerate() {
        let is_live = are_live(claim, &claim.keys[index..=index]);
        let take = lock.try_retake(slots.get(index).copied());
        sql += &format!("; SELECT CASE WHEN {is_live} THEN {take} END");
    }
    client.exchange(client.claim.ttl, &sql).await.map(drop)
}
