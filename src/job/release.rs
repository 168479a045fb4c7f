//! After a job has gone: record its success while the lock is still held, then release the lock.

use super::ending::Ending;
use super::plan::Plan;
use crate::lock::{Observer, OnLost, Request};
use crate::model::outcome::{Kind, Outcome};
use crate::model::{Event, duration};
use crate::net::persist;
use crate::store::{Release, Store};
use crate::sys::Exit;
use std::time::Duration;

/// Time enough for a healthy store to release a lock.
pub const RELEASE_TIMEOUT: Duration = Duration::from_millis(600);

pub async fn record_and_release(
    plan: &Plan,
    store: &mut dyn Store,
    ending: &Ending,
    observer: &dyn Observer,
) -> Outcome {
    let request = &plan.request;
    let mut outcome = ending.outcome(plan);
    if outcome.kind == Kind::Finished(Exit::SUCCESS) {
        outcome = record_success(request, store).await.err().unwrap_or(outcome);
    }
    let lease_left = ending.lease.map_or(Duration::ZERO, |lease| lease.kill_at().remaining());
    let timeout = lease_left.min(request.claim.connect_timeout).max(RELEASE_TIMEOUT);
    let ended_by_itself = matches!(outcome.kind, Kind::Finished(_));
    match persist(timeout, async || store.release().await).await {
        Ok(Release::Released) => observer.tell(Event::Released),
        Ok(Release::Lost(key)) if ended_by_itself => {
            let message = format!(
                "lock lost: {key} was no longer ours when the command {}, so another job may have run beside it",
                ending.exit
            );
            match request.on_lost {
                OnLost::Continue if ending.ran_unprotected => {}
                OnLost::Continue => observer.tell(Event::Warning { message }),
                OnLost::Stop | OnLost::Retry => outcome = Kind::Lost.because(message),
            }
        }
        Err(error) if ended_by_itself => {
            let ttl = duration::exact(request.claim.ttl);
            let message =
                format!("could not release the lock ({error}); it ends by itself within {ttl}");
            observer.tell(Event::Warning { message });
        }
        Ok(Release::Lost(_)) | Err(_) => {}
    }
    outcome
}

async fn record_success(request: &Request, store: &mut dyn Store) -> Result<(), Outcome> {
    let Request { once: Some(once), claim, address, .. } = request else { return Ok(()) };
    let recorded = persist(claim.connect_timeout, async || once.record(store, &claim.keys).await);
    recorded.await.map_err(|error| {
        Kind::Unavailable.because(format!(
            "the job succeeded, but its success could not be recorded in {address}, so it may run again: {error}"
        ))
    })
}
