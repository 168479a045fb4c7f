//! Asking a holder to stop, and ending its session.
//!
//! A request is an advisory lock that the requester shares for as long as its session lasts. The
//! holder tests it at each renewal.

use super::advisory::{self, Lock};
use super::client::Client;
use super::ids::LockId;
use super::label::{self, Label, OLD_TOKEN_CHARS, TOKEN_CHARS};
use super::leases;
use crate::model::{Error, HolderInfo, Key, LockState, Mode, Result};
use crate::store::wakeup::{self, Wakeup};
use std::time::Duration;

/// How long the lock stays ours after an eviction.
const EVICTION_HOLD: Duration = Duration::from_millis(250);

fn request_id(key: &Key, holder: &HolderInfo) -> LockId {
    let HolderInfo { token, pid, .. } = holder;
    LockId::internal(&format!("stop {token:.TOKEN_CHARS$} {pid} {}", LockId::of(key).raw()))
}

/// The one that version 0.1 uses. Holders in different containers can share it by chance.
fn old_request_id(holder: &HolderInfo) -> LockId {
    LockId::internal(&format!("stop {:.OLD_TOKEN_CHARS$} {}", holder.token, holder.pid))
}

fn requests_to(client: &Client) -> impl Iterator<Item = LockId> {
    let info = &client.claim.info;
    client.claim.keys.iter().map(|key| request_id(key, info)).chain([old_request_id(info)])
}

pub async fn request(client: &mut Client, key: &Key, holder: &HolderInfo) -> Result<()> {
    let id = if label::is_old(holder) { old_request_id(holder) } else { request_id(key, holder) };
    client.ask(&format!("SELECT pg_try_advisory_lock_shared({id})")).await?;
    wakeup::send(&old_request_id(holder).raw());
    Ok(())
}

/// Wakes when someone on this host may have asked us to stop.
pub fn listen(client: &Client) -> Wakeup {
    Wakeup::listen(&old_request_id(&client.claim.info).raw())
}

/// SQL that is true if nobody asks us to stop. If it is false, `requester` tells for sure.
pub fn may_go_on(client: &Client) -> String {
    let tests = requests_to(client).map(|id| format!("pg_try_advisory_xact_lock({id})"));
    tests.collect::<Vec<_>>().join(" AND ")
}

pub async fn requester(client: &mut Client) -> Result<Option<String>> {
    let ids: Vec<_> = requests_to(client).map(LockId::condition).collect();
    let requests = advisory::locks(&format!("mode = 'ShareLock' AND ({})", ids.join(" OR ")));
    let question = format!(
        "SELECT pid AS requester, {} FROM pg_stat_get_activity(NULL) WHERE pid IN (SELECT pid FROM {requests})",
        label::COLUMNS
    );
    let rows = client.ask(&question).await?;
    Ok(rows.all("requester").next().map(|row| match Label::read(row.text(1), row.text(2)) {
        Some(label) => label.info.signature(),
        None => format!("server process {}", row.text(0)),
    }))
}

pub async fn stop_request(client: &mut Client) -> Result<Option<String>> {
    let rows = client.ask(&format!("SELECT {} AS may_go_on", may_go_on(client))).await?;
    if rows.one("may_go_on")?.is_true(0) { Ok(None) } else { requester(client).await }
}

/// Ends the holders' sessions. So that they cannot take the lock back, this also ends their leases,
/// moves the write marker, and holds the lock for a moment.
pub async fn evict(client: &mut Client, state: &LockState) -> Result<()> {
    let lock = Lock { id: LockId::of(&state.key), mode: Mode::Exclusive };
    leases::evict(client, &state.key, state.now).await?;
    client.ask("SELECT txid_current()").await?;
    let holders = advisory::locks(&format!("{} AND granted", lock.id.condition()));
    let evict = format!(
        "SELECT pg_terminate_backend(pid) FROM {holders}; {}",
        lock.wait_for_lock(EVICTION_HOLD)
    );
    let rows = client.ask(&evict).await.map_err(|error| {
        let advice = "--force needs the holder's role or pg_signal_backend";
        Error::new(error.kind, format!("{error}; {advice}"))
    })?;
    // A renewal may have put a lease back before its session was ended.
    leases::evict(client, &state.key, state.now).await?;
    if rows.one("waited")?.is_true(0) {
        tokio::time::sleep(EVICTION_HOLD).await;
    }
    client.finish().await?;
    client.replicate().await
}
