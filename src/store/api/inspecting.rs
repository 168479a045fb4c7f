//! Looking at other people's locks, and ending them. These calls come in any order.

use crate::model::{Holding, Key, LockState, Result};
use async_trait::async_trait;

#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    Holders,
    /// Also says who waits.
    Waiters,
}

/// Something about a deployment that weakens locks or records.
pub struct Weakness {
    pub problem: String,
    pub remedy: String,
}

impl Weakness {
    pub fn new(problem: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { problem: problem.into(), remedy: remedy.into() }
    }
}

#[async_trait(?Send)]
pub trait Inspecting {
    /// Looking takes nothing. A lease that has ended is left out.
    async fn look(&mut self, key: &Key, detail: Detail) -> Result<LockState>;
    /// Every lock that is in use.
    async fn look_at_all(&mut self) -> Result<Vec<LockState>>;
    /// The holder learns the claim's `HolderInfo::signature`. The request may be lost.
    async fn ask_to_stop(&mut self, key: &Key, holder: &Holding) -> Result<()>;
    /// Who has asked us to stop. This is for one that holds some keys and waits for another: a
    /// holder hears by `Locking::renew` and `Locking::watch`.
    async fn stop_request(&mut self) -> Result<Option<String>>;
    /// Removes the lock and its leases, whoever holds it. Unlike the rest, it is not repeated.
    async fn evict(&mut self, lock: &LockState) -> Result<()>;
    async fn diagnose(&mut self) -> Result<Vec<Weakness>>;
}
