//! Keeps the runs that wait for `--rate` in arrival order.
//!
//! They must not sit on the real lock meanwhile, so they queue for a lock of their own.

use super::{OnLost, Request, renewal};
use crate::model::{HolderInfo, Key, Lease, Mode, Result};
use crate::net::within;
use crate::store::{self, Claim, Line, Store, Take};
use crate::sys::clock::Moment;
use std::time::Duration;
use tokio::time::timeout;

/// How long a waiter that dies at the head of this line holds it up.
const LEASE: Duration = Duration::from_millis(1500);

#[derive(Default)]
pub struct RateLine {
    store: Option<Box<dyn Store>>,
    is_first: bool,
}

impl RateLine {
    /// Returns when the rate is worth checking again, or after `limit`.
    pub async fn wait(
        &mut self,
        request: &Request,
        delay: Duration,
        limit: Duration,
    ) -> Result<()> {
        let store = &mut **self.store.get_or_insert_with(|| request.address.open(claim(request)));
        let until = Moment::now() + limit;
        loop {
            let lease = Lease { sent: Moment::now(), ttl: LEASE };
            let take = within(request.claim.connect_timeout, store.take(Line::Join)).await?;
            match (take, self.is_first) {
                // Those ahead have used up the room that `delay` was about.
                (Take::Taken { .. }, false) => self.is_first = true,
                (Take::Taken { .. }, true) => {
                    let _ =
                        timeout(delay.min(limit), renewal::keep(store, lease, OnLost::Stop, drop))
                            .await;
                }
                (Take::Busy { .. }, _) if !until.remaining().is_zero() => {
                    store.wait(until.remaining()).await?;
                    continue;
                }
                (Take::Busy { .. } | Take::Restarting, _) => {}
            }
            return Ok(());
        }
    }

    /// For one that is first here and waits for the real lock. Says how soon to call again.
    pub async fn keep_place(&mut self) -> Option<Duration> {
        let store = self.store.as_mut().filter(|_| self.is_first)?;
        // If this fails, only the order suffers.
        let _ = timeout(LEASE / 3, store.renew()).await;
        Some(LEASE / 3)
    }

    pub async fn leave(&mut self) {
        if let Some(store) = std::mem::take(self).store {
            store::leave(store, LEASE / 10).await;
        }
    }
}

fn claim(request: &Request) -> Claim {
    let keys = vec![Key::Name(format!("{} (waiting for --rate)", request.claim.keys[0]))];
    Claim {
        keys,
        owner: HolderInfo::this_process("lockrun".into(), Mode::Exclusive),
        ttl: LEASE,
        ..request.claim.clone()
    }
}
