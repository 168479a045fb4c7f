//! Finding out why a session has fallen silent.
//!
//! The link may be slow, and then the session must stay open, because it has our locks. Or the
//! session may be gone, as after a promotion, and then only a new connection can tell us.

use super::advisory;
use super::client::Client;
use super::connection::Connection;
use super::rows::Rows;
use super::session;
use crate::model::{Lease, Result};
use crate::net::within;
use std::time::Duration;
use tokio::time::sleep;

/// Completes with a connection to a primary on which the client's backend holds none of its locks.
/// It begins to look only after `Lease::longest_silence`.
pub fn session_gone(client: &Client) -> impl Future<Output = Connection> + use<> {
    let (target, ttl) = (client.target.clone(), client.claim.ttl);
    let (locks, pid) = (client.locks(), client.backend().pid);
    // Short enough for a few tries within the lease, even if a host in the URL never answers.
    let limit = (ttl / 4).max(Duration::from_secs(1)).min(client.claim.connect_timeout);
    async move {
        sleep(Lease::longest_silence(ttl)).await;
        let ours = locks.first().map_or("false".into(), |lock| lock.id.condition());
        let question = format!(
            "{} SELECT EXISTS (SELECT FROM {}) AS is_there; COMMIT",
            session::begin(),
            advisory::locks(&format!("{ours} AND pid = {pid}"))
        );
        let probe = async || -> Result<Option<Connection>> {
            let connection = Connection::open(&target, limit, 0).await?;
            let rows = Rows(within(limit, connection.query(&question)).await?);
            if rows.one("is_there")?.is_true(0) {
                connection.close().await;
                return Ok(None);
            }
            Ok(Some(connection))
        };
        loop {
            match Box::pin(probe()).await {
                Ok(Some(connection)) => return connection,
                _ => sleep(Lease::longest_silence(ttl) / 2).await,
            }
        }
    }
}
