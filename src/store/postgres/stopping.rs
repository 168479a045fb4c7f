//! Asking a holder to stop, and ending its session.

use super::client::Client;
use super::ids::LockId;
use super::session::only;
use super::sql;
use crate::model::{Error, Holder, Result};
use crate::store::wakeup::{self, Wakeup};
use std::time::Duration;

/// How long the lock stays ours after an eviction.
const LINGER: Duration = Duration::from_millis(250);

/// The request stands for as long as this session does. A holder on another host sees it at its
/// next heartbeat.
pub async fn request(client: &mut Client, holder: &Holder) -> Result<()> {
    let Some(request) = holder.owner().map(LockId::stop_request) else { return Ok(()) };
    client.ask(&format!("SELECT pg_try_advisory_lock_shared({request})")).await?;
    wakeup::send(&request.raw());
    Ok(())
}

/// Rings when someone on this host asks us to stop.
pub fn hang_bell(client: &Client) -> Wakeup {
    Wakeup::listen(&LockId::stop_request(&client.claim.owner).raw())
}

/// SQL that is true unless someone asks us to stop.
pub fn may_go_on(client: &Client) -> String {
    format!("pg_try_advisory_xact_lock({})", LockId::stop_request(&client.claim.owner))
}

pub async fn is_requested(client: &mut Client) -> Result<bool> {
    let question = format!("SELECT {} AS answer", may_go_on(client));
    Ok(!only(client.ask(&question).await?)?.is_true(0))
}

pub async fn evict(client: &mut Client, id: LockId) -> Result<()> {
    // The holder will try to get its lock back. It must find a trace, and then the lock taken.
    client.ask("SELECT txid_current()").await?;
    let holders = sql::locks(&format!("{} AND granted", id.condition()));
    let linger =
        format!("PERFORM pg_advisory_xact_lock({id}); PERFORM pg_sleep({})", LINGER.as_secs_f64());
    let evict = format!(
        "SELECT pg_terminate_backend(pid) FROM {holders}; {}",
        sql::blocking(&linger, LINGER)
    );
    client.ask(&evict).await.map(drop).map_err(|error| {
        let advice = "--force needs the holder's role or pg_signal_backend";
        Error::new(error.kind, format!("{error}; {advice}"))
    })
}
