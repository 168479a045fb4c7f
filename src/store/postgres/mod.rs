//! Locks in PostgreSQL: advisory locks, with a lease that the server enforces and no table.

mod client;
mod concerns;
mod connection;
mod ids;
mod label;
mod parameters;
mod password_file;
mod polling;
mod records;
mod session;
mod sql;
mod stopping;
mod survey;
mod taking;
mod target;

pub use ids::normalise_raw;
pub use target::Target;

use super::{Claim, Concern, Intent, Line, News, RecordId, Release, Renewal, Store, Take};
use crate::model::{Error, Holder, Key, LockState, Micros, Result};
use crate::store::wakeup::Wakeup;
use crate::sys::clock::Moment;
use async_trait::async_trait;
use client::Client;
use ids::LockId;
use polling::Polling;
use session::only;
use std::rc::Rc;
use std::time::Duration;
use survey::Snapshot;

/// The lease of a waiter: how long a silent one keeps its place.
const PRESENCE: Duration = Duration::from_millis(1300);

/// Where a holder stands.
#[derive(PartialEq)]
enum Standing {
    Unheld,
    /// The label does not yet say since when.
    Fresh,
    Held,
    /// The holder has been told that its session is gone.
    Dropped,
    Lost,
}

pub struct PostgresStore {
    client: Client,
    standing: Standing,
    /// `sql::TRACE` as of the last renewal.
    trace: Option<String>,
    polling: Polling,
    bell: Option<Wakeup>,
    /// Set during a call that must not be dropped midway, and so found set after one that was.
    unsure: bool,
    table: records::Table,
}

impl PostgresStore {
    pub fn new(target: Rc<Target>, claim: Claim) -> Self {
        let client = Client::new(target, claim);
        Self {
            client,
            standing: Standing::Unheld,
            trace: None,
            polling: Polling::default(),
            bell: None,
            unsure: false,
            table: records::Table::default(),
        }
    }

    fn start_over_if_unsure(&mut self) {
        if std::mem::replace(&mut self.unsure, true) {
            self.client.abandon();
        }
    }

    async fn heartbeat(&mut self) -> Result<Renewal> {
        let may_go_on = stopping::may_go_on(&self.client);
        let tidy_up = taking::tidy_up(&mut self.client);
        let beat = format!("{tidy_up} SELECT {may_go_on} AS answer, {}", sql::TRACE);
        let answer = only(self.client.exchange(self.client.claim.ttl, &beat).await?)?;
        (self.standing, self.trace) = (Standing::Held, answer.text(1).map(str::to_owned));
        Ok(if answer.is_true(0) { Renewal::Held } else { Renewal::StopRequested })
    }

    async fn retake(&mut self) -> Result<Renewal> {
        self.start_over_if_unsure();
        self.client.connect().await?;
        let taken = sql::first_false(taking::locks(&self.client).map(sql::Lock::try_take));
        // Two statements, so that the trace is read after the locks are ours.
        let retake = format!(
            "SELECT {taken} AS answer; SELECT {} AS answer, {}",
            sql::server_is_young(),
            sql::TRACE
        );
        let answers = self.client.exchange(self.client.claim.ttl, &retake).await?;
        self.unsure = false;
        let [_, server] = &answers[..] else {
            return Err(Error::refused("the server gave no answer"));
        };
        if answers[0].text(0).is_some() {
            self.standing = Standing::Lost;
            self.client.finish().await?;
            return Ok(lost());
        }
        (self.standing, self.client.progress.held) = (Standing::Held, self.client.claim.keys.len());
        // Other software leaves no trace, and a raw key is there to be shared with it.
        let only_names = self.client.claim.keys.iter().all(|key| matches!(key, Key::Name(_)));
        let untouched = server.is_true(0) || only_names && server.text(1) == self.trace.as_deref();
        Ok(if untouched { Renewal::Held } else { Renewal::Retaken })
    }
}

fn lost() -> Renewal {
    Renewal::Lost(
        "PostgreSQL closed the connection, and another session took the lock or is next in line"
            .into(),
    )
}

#[async_trait(?Send)]
impl Store for PostgresStore {
    async fn take(&mut self, line: Line) -> Result<Take> {
        self.start_over_if_unsure();
        let asked = Moment::now();
        let take = taking::take(&mut self.client, line).await?;
        (self.standing, self.trace, self.unsure) = (Standing::Unheld, None, false);
        match take {
            Take::Taken { fence } => {
                (self.standing, self.client.since) = (Standing::Fresh, Some(fence));
                self.polling = Polling::default();
            }
            Take::Busy { place: None, .. } => self.polling.refused(asked),
            Take::Busy { .. } | Take::Restarting => {}
        }
        Ok(take)
    }

    async fn wait(&mut self, limit: Duration) -> Result<()> {
        taking::wait(&mut self.client, limit, &self.polling)
            .await
            .inspect_err(|_| self.client.abandon())
    }

    async fn renew(&mut self) -> Result<Renewal> {
        match self.standing {
            Standing::Fresh | Standing::Held => self.heartbeat().await,
            Standing::Dropped => self.retake().await,
            Standing::Unheld | Standing::Lost => Ok(lost()),
        }
    }

    async fn watch(&mut self) -> News {
        let bell = self.bell.get_or_insert_with(|| stopping::hang_bell(&self.client));
        match self.standing {
            Standing::Fresh if self.client.is_connected() => News::Doubt,
            Standing::Fresh | Standing::Held => tokio::select! {
                biased;
                () = self.client.disconnected() => {
                    self.standing = Standing::Dropped;
                    News::Dropped
                }
                () = bell.received() => News::Doubt,
            },
            _ => std::future::pending().await,
        }
    }

    async fn release(&mut self) -> Result<Release> {
        (self.standing, self.unsure) = (Standing::Unheld, false);
        // If this fails the connection is gone, and the locks with it.
        let _ = self.client.finish().await;
        Ok(Release::Released)
    }

    async fn close(&mut self) {
        self.client.close().await;
    }

    /// The heartbeat also brings requests to stop, and TCP needs room to resend it after an outage.
    fn longest_silence(&self) -> Duration {
        (self.client.claim.ttl / 8).min(Duration::from_secs(2))
    }

    async fn survey(&mut self, key: Option<&Key>) -> Result<Vec<LockState>> {
        let mut snapshot = Snapshot::new(&self.client.ask(&survey::query(key)).await?);
        if snapshot.is_blurred {
            snapshot = Snapshot::new(&self.client.ask(&survey::query(key)).await?);
        }
        Ok(key.map_or_else(
            || snapshot.states(),
            |key| vec![snapshot.state(key.clone(), LockId::of(key))],
        ))
    }

    async fn ask_to_stop(&mut self, _: &Key, holder: &Holder) -> Result<()> {
        stopping::request(&mut self.client, holder).await
    }

    async fn is_asked_to_stop(&mut self) -> Result<bool> {
        stopping::is_requested(&mut self.client).await
    }

    async fn evict(&mut self, lock: &LockState) -> Result<()> {
        stopping::evict(&mut self.client, LockId::of(&lock.key)).await
    }

    async fn read(&mut self, id: &RecordId, intent: Intent) -> Result<(Option<String>, Micros)> {
        self.table.read(&mut self.client, id, intent).await
    }

    async fn swap(&mut self, id: &RecordId, old: Option<&str>, new: &str) -> Result<bool> {
        records::swap(&mut self.client, id, old, new).await
    }

    async fn concerns(&mut self) -> Result<Vec<Concern>> {
        concerns::find(&mut self.client).await
    }
}
