//! A session that is reopened on demand, and how far it has got with its claim.

use super::connection::Connection;
use super::label;
use super::session::{Answer, Session};
use super::target::Target;
use crate::model::{Error, Micros, Result};
use crate::store::Claim;
use std::rc::Rc;
use std::time::Duration;

/// Our place in line for the first key that we do not hold.
#[derive(Clone, Copy)]
pub struct Place {
    pub ticket: i32,
    pub ahead: Option<i32>,
    /// The wait has won the lock, on a waiter's short lease.
    pub has_lock: bool,
}

/// What a session has. It all ends with the session.
#[derive(Clone, Copy, Default)]
pub struct Progress {
    pub held: usize,
    pub place: Option<Place>,
    pub spent_ticket: Option<i32>,
}

pub struct Client {
    pub target: Rc<Target>,
    pub claim: Claim,
    pub progress: Progress,
    /// For the label, once every key is held.
    pub since: Option<Micros>,
    session: Option<Session>,
    /// A session that broke on our side may live on at the server, with our locks.
    may_have_ghost: bool,
}

impl Client {
    pub fn new(target: Rc<Target>, claim: Claim) -> Self {
        Self {
            target,
            claim,
            progress: Progress::default(),
            since: None,
            session: None,
            may_have_ghost: false,
        }
    }

    pub fn is_connected(&self) -> bool {
        self.session.as_ref().is_some_and(|session| !session.connection.driver.is_closed())
    }

    pub async fn disconnected(&mut self) {
        if let Some(session) = &mut self.session {
            session.connection.driver.closed().await;
        }
    }

    pub fn abandon(&mut self) {
        (self.session, self.progress) = (None, Progress::default());
    }

    /// Afterwards `progress` describes the live session.
    pub async fn connect(&mut self) -> Result<()> {
        if self.is_connected() {
            return Ok(());
        }
        self.abandon();
        // Boxed, or each call would carry the room for a TLS handshake.
        let opening = Box::pin(Connection::open(&self.target, self.claim.connect_timeout));
        let mut session = Session::new(opening.await?);
        if self.may_have_ghost {
            let end_ghosts = format!(
                "SELECT pg_terminate_backend(pid) AS answer FROM pg_stat_get_activity(NULL) \
                 WHERE pid <> pg_backend_pid() AND state <> 'idle' AND query LIKE '{}%'",
                label::comment_start(&self.claim)
            );
            while !session
                .exchange(&self.claim, self.since, self.claim.ttl, &end_ghosts, "")
                .await?
                .is_empty()
            {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        }
        (self.session, self.may_have_ghost) = (Some(session), true);
        Ok(())
    }

    /// Never connects: `body` may count on what the session has.
    pub async fn exchange(&mut self, lease: Duration, body: &str) -> Result<Vec<Answer>> {
        self.exchange_then(lease, body, "").await
    }

    pub async fn exchange_then(
        &mut self,
        lease: Duration,
        body: &str,
        after: &str,
    ) -> Result<Vec<Answer>> {
        let session = self.session.as_mut().ok_or_else(|| Error::broken("the connection broke"))?;
        session
            .exchange(&self.claim, self.since, lease, body, after)
            .await
            .inspect_err(|_| self.abandon())
    }

    /// For SQL that needs no lock. It leaves the lease as it was.
    pub async fn ask(&mut self, body: &str) -> Result<Vec<Answer>> {
        // A session with progress may be gone, and the caller must hear of that.
        if self.progress.held == 0 && self.progress.place.is_none() {
            self.connect().await?;
        }
        self.exchange(
            if self.progress.place.is_some() { super::PRESENCE } else { self.claim.ttl },
            body,
        )
        .await
    }

    pub async fn finish(&mut self) -> Result<()> {
        (self.progress, self.since) = (Progress::default(), None);
        if let Some(mut session) =
            self.session.take().filter(|session| !session.connection.driver.is_closed())
        {
            session.finish().await?;
            (self.session, self.may_have_ghost) = (Some(session), false);
        }
        Ok(())
    }

    pub async fn close(&mut self) {
        let _ = self.finish().await;
        if let Some(session) = self.session.take() {
            session.connection.close().await;
        }
    }
}
