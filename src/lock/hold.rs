//! One run's hold: its store, the fixed leases that it runs inside, and its records.

use super::brief_hold::leave;
use super::fixed;
use super::observer::Observer;
use super::records::ledger::Ledger;
use super::request::Request;
use crate::model::{Key, Lease, Mode, Result};
use crate::store::{Claim, Detail, Op, Release, Renewal, Store, Tenure, Terms};
use crate::sys::clock::Moment;
use std::collections::BTreeMap;
use std::time::Duration;
use tokio::time::{sleep, timeout};

/// Time enough for a healthy store to release a lock.
pub const RELEASE_TIMEOUT: Duration = Duration::from_millis(600);

/// How long a run that had to wait stays after its release. The next waiter's job starts meanwhile,
/// a third sooner than if it shared a processor with our exit and that of our server process.
const NEXT_JOBS_HEAD_START: Duration = Duration::from_millis(2);

pub struct Hold<'a> {
    pub request: &'a Request,
    pub store: Box<dyn Store>,
    /// What the store was opened for. Inside another hold, its keys are not the request's.
    pub claim: Claim,
    /// The request's keys that an enclosing lockrun holds, each with that lockrun's token.
    pub nested: Vec<(Key, String)>,
    /// The owner's leases on the request's keys, or after `acquire --for`, all of its leases.
    pub leases: Vec<fixed::FixedLease>,
    /// For each key that is held for us, the lock inside that hold.
    inner_locks: BTreeMap<Key, Key>,
    pub(super) ledger: Ledger<'a>,
    /// Until the job starts, the lease of the last grant or renewal.
    pub(super) lease: Option<Lease>,
    /// It got the lock after a wait, so others are likely to be waiting too.
    pub(super) was_contended: bool,
}

impl<'a> Hold<'a> {
    pub fn new(request: &'a Request, nested: Vec<(Key, String)>, observer: &dyn Observer) -> Self {
        let Request { records, claim, address, .. } = request;
        let mut hold = Self {
            request,
            store: address.open(claim.clone()),
            claim: claim.clone(),
            nested,
            leases: Vec::new(),
            inner_locks: BTreeMap::new(),
            ledger: Ledger::new(records, &claim.keys, &claim.info, address),
            lease: None,
            was_contended: false,
        };
        if !hold.nested.is_empty() {
            hold.open_for_present_keys(observer);
        }
        hold
    }

    /// Starts again with these as the owner's leases.
    pub(super) async fn switch_to(
        &mut self,
        leases: Vec<fixed::FixedLease>,
        observer: &dyn Observer,
    ) {
        leave(&mut *self.store, RELEASE_TIMEOUT).await;
        self.leases = leases;
        self.open_for_present_keys(observer);
    }

    /// A key that a lockrun or a lease holds for us is replaced by a lock inside that hold.
    fn open_for_present_keys(&mut self, observer: &dyn Observer) {
        let mut claim = self.request.claim.clone();
        let mut outer = self.nested.clone();
        match self.leases.first().filter(|_| self.request.fixed_for.is_some()) {
            // New keys join the owner's lease. With none, the store only guards the lease.
            Some(first) => {
                claim.info.token = first.token().to_owned();
                if self.leases.len() < claim.keys.len() {
                    claim.keys.retain(|key| self.leases.iter().all(|lease| lease.key != *key));
                }
            }
            None => outer.extend(self.leases.iter().map(|it| (it.key.clone(), it.token().into()))),
        }
        // A lease's slot stands for one resource, so it has room for one job.
        let is_inside_slot = self.entered().iter().any(|lease| lease.holding.slot.is_some());
        if is_inside_slot && matches!(claim.info.mode, Mode::Slots(_)) {
            claim.info.mode = Mode::Slots(1);
        }
        self.inner_locks =
            outer.iter().map(|(key, token)| (key.clone(), key.inside(token))).collect();
        self.ledger.set_inner_locks(&self.inner_locks);
        claim.keys = claim.keys.iter().map(|key| self.lock_for(key)).collect();
        claim.keys.sort();
        if claim.keys != self.claim.keys {
            observer.claiming(&claim.keys);
        }
        self.store = self.request.address.open(claim.clone());
        self.claim = claim;
    }

    /// The fixed leases that this run is inside.
    pub fn entered(&self) -> &[fixed::FixedLease] {
        if self.request.fixed_for.is_some() { &[] } else { &self.leases }
    }

    /// The lock that is really taken for one of the request's keys.
    pub fn lock_for(&self, key: &Key) -> Key {
        self.inner_locks.get(key).unwrap_or(key).clone()
    }

    /// Ops can be sent with a take or a release only if they are about the keys that it is for.
    pub(super) fn carries_ops(&self) -> bool {
        self.claim.keys == self.request.claim.keys
    }

    pub fn terms(&self) -> Terms {
        let terms = self.store.terms();
        // Our entry in a fixed lease expires, even on a store whose own locks do not.
        let needs_lease = terms.tenure == Tenure::Process && !self.entered().is_empty();
        if needs_lease { Terms { tenure: Tenure::Lease, ..terms } } else { terms }
    }

    /// Whether the lock is sure enough to be ours that we may act on it with no renewal.
    pub(super) fn is_fresh(&self) -> bool {
        let never_expires = self.terms().tenure == Tenure::Process;
        self.lease.is_some_and(|lease| never_expires || Moment::now() < lease.stale_at())
    }

    pub(super) async fn renew(&mut self) -> Result<Renewal> {
        match self.store.renew().await? {
            Renewal::Held => self.renew_entries().await,
            Renewal::StopRequested(by) => Ok(match self.renew_entries().await? {
                Renewal::Held => Renewal::StopRequested(by),
                other => other,
            }),
            other => Ok(other),
        }
    }

    /// Enters the fixed leases, or renews our entry in them.
    pub(super) async fn renew_entries(&mut self) -> Result<Renewal> {
        let (mut renewal, ttl) = (Renewal::Held, self.store.terms().ttl);
        for lease in self.entered().to_vec() {
            let Some(fixed) =
                lease.renew_entry(&mut *self.store, &self.claim.info.token, ttl).await?
            else {
                let is_free =
                    self.store.look(&lease.key, Detail::Holders).await?.holders.is_empty();
                let reason = format!("the fixed lease on {} has gone", lease.key);
                return Ok(if is_free {
                    Renewal::Gone(reason)
                } else {
                    Renewal::Overtaken(reason)
                });
            };
            renewal = fixed.ended_by.map_or(renewal, Renewal::StopRequested);
        }
        Ok(renewal)
    }

    /// Applies `ops`, leaves the fixed leases, and releases the lock.
    pub(super) async fn release(&mut self, ops: &[Op]) -> Result<Release> {
        if self.carries_ops() {
            return self.store.release(ops).await;
        }
        let replies =
            if ops.is_empty() { Vec::new() } else { self.store.apply(ops).await?.replies };
        if Op::any_conflict(ops, &replies) {
            return Ok(Release::Conflict);
        }
        for lease in self.entered().to_vec() {
            lease.remove_entry(&mut *self.store, &self.claim.info.token).await?;
        }
        Ok(self.store.release(&[]).await?.with_replies(replies))
    }

    pub async fn close(mut self) {
        if self.was_contended {
            sleep(NEXT_JOBS_HEAD_START).await;
        }
        let _ = timeout(RELEASE_TIMEOUT, self.store.close()).await;
    }
}
