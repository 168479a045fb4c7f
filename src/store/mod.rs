//! The stores. Each holds only what differs between stores; the policy is in `lock`.

mod address;
mod file;
mod postgres;
mod redis;
mod wakeup;

pub use address::Address;

use crate::model::{Holder, HolderInfo, Key, LockState, Micros, Result};
use async_trait::async_trait;
use std::time::Duration;
use tokio::time::timeout;

/// For this long after it starts, a server only gives locks back to their holders.
const RECLAIM_WINDOW: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum PgScope {
    /// pg_advisory_lock
    Session,
    /// pg_advisory_xact_lock, for poolers that roll back a dropped client and reuse its connection
    Xact,
}

/// What one lockrun asks of a store. One that only looks has no keys.
#[derive(Clone)]
pub struct Claim {
    pub keys: Vec<Key>,
    pub owner: HolderInfo,
    pub ttl: Duration,
    pub connect_timeout: Duration,
    pub pg_scope: PgScope,
}

/// What to do about the line of waiters.
#[derive(Clone, Copy, PartialEq)]
pub enum Line {
    /// Give way to it, and take no place in it.
    StayOut,
    Join,
    /// Go ahead of all of it.
    CutIn,
}

pub enum Take {
    /// The fence is the store's time, read while every key was held.
    Taken { fence: Micros },
    /// The keys before this one stay held. First place is 1.
    Busy { key: usize, place: Option<usize> },
    /// The server is within its `RECLAIM_WINDOW`.
    Restarting,
}

#[derive(Debug, PartialEq)]
pub enum Renewal {
    Held,
    /// Held, and someone has asked that the job be stopped.
    StopRequested,
    /// The lock had ended and is ours again, but another may have held it in between.
    Retaken,
    /// The lock has ended, and the store says why.
    Lost(String),
}

/// Something that a holder learns between renewals.
pub enum News {
    /// Renew now, to find out.
    Doubt,
    StopRequested,
    /// The lock ended with its connection. A renewal tries to get it back.
    Dropped,
}

pub enum Release {
    Released,
    /// This key was no longer ours.
    Lost(Key),
}

/// One record of a key. A store may discard it `lifetime` after it was last written.
pub struct RecordId {
    pub key: Key,
    pub kind: String,
    pub lifetime: Option<Duration>,
}

/// Why a record is read.
#[derive(Clone, Copy, PartialEq)]
pub enum Intent {
    /// Creates nothing.
    Look,
    /// Fails unless the record could be written too, so that no job runs that cannot be recorded.
    Change,
}

/// Something about a store that weakens locks or records.
pub struct Concern {
    pub problem: String,
    pub remedy: String,
}

impl Concern {
    fn new(problem: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { problem: problem.into(), remedy: remedy.into() }
    }
}

/// A store, opened for one `Claim`. It connects when it must, and any call may be dropped midway.
#[async_trait(?Send)]
pub trait Store {
    /// Takes the keys in order, as far as it can without waiting. Safe to repeat.
    async fn take(&mut self, line: Line) -> Result<Take>;
    /// After `Busy`: returns when another `take` is worth trying, or after `limit`.
    async fn wait(&mut self, limit: Duration) -> Result<()>;
    async fn renew(&mut self) -> Result<Renewal>;
    async fn watch(&mut self) -> News;
    /// Gives up the keys and the place in line.
    async fn release(&mut self) -> Result<Release>;
    /// Work that need not delay the next holder.
    async fn close(&mut self) {}

    /// Whether a lock ends unless it is renewed.
    fn expires(&self) -> bool {
        true
    }
    /// The longest gap between renewals, where renewals are what carries the news.
    fn longest_silence(&self) -> Duration {
        Duration::MAX
    }

    /// One lock, or all that are in use. Looking takes nothing.
    async fn survey(&mut self, key: Option<&Key>) -> Result<Vec<LockState>>;
    /// The request may be lost, so it is safe to repeat.
    async fn ask_to_stop(&mut self, key: &Key, holder: &Holder) -> Result<()>;
    /// For one that holds some keys and waits for another. A holder hears by `renew` and `watch`.
    async fn is_asked_to_stop(&mut self) -> Result<bool>;
    async fn evict(&mut self, lock: &LockState) -> Result<()>;

    /// A record's text, and the store's time.
    async fn read(&mut self, id: &RecordId, intent: Intent) -> Result<(Option<String>, Micros)>;
    /// Writes `new` if the record still is `old`, and says whether it did.
    async fn swap(&mut self, id: &RecordId, old: Option<&str>, new: &str) -> Result<bool>;

    async fn concerns(&mut self) -> Result<Vec<Concern>>;
}

/// For a store that guards no job. Whatever is left after `limit` ends by itself.
pub async fn leave(mut store: Box<dyn Store>, limit: Duration) {
    let leave = async {
        let _ = store.release().await;
        store.close().await;
    };
    let _ = timeout(limit, leave).await;
}
