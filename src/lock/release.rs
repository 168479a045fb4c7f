//! Giving a lock up, and recording in the same round trip how the run ended.

use super::hold::{Hold, RELEASE_TIMEOUT};
use super::observer::Observer;
use super::records::ledger::Progress;
use super::request::OnLost;
use crate::model::outcome::{Kind, Outcome};
use crate::model::{Error, ErrorKind, Event, Key, Lease, Result, duration};
use crate::net::{persist, repeat_if_broken, within};
use crate::store::{Release, Tenure};
use crate::sys::Exit;
use crate::sys::clock::Moment;
use std::time::Duration;
use tokio::time::sleep;

/// How long a run with no success to record stays for a store that is down. It is enough for a
/// failover, and spares a run with a long `--ttl` from waiting out all of it.
const LONGEST_PLAIN_RELEASE: Duration = Duration::from_secs(60);

/// How a job that was started has ended.
pub struct JobEnd {
    pub outcome: Outcome,
    pub exit: Exit,
    /// A signal asked for the end, so even exit 0 is no success.
    pub was_told_to_end: bool,
    pub ran_unprotected: bool,
    /// `None` where locks do not expire.
    pub lease: Option<Lease>,
}

struct Released {
    lost: Option<Key>,
    /// Why a record could not be written.
    unrecorded: Option<Error>,
}

/// For a run that starts no job. `outcome` is `None` if it will wait again.
pub async fn without_job(hold: &mut Hold<'_>, outcome: Option<Kind>, observer: &dyn Observer) {
    let limit = hold.claim.connect_timeout;
    let mut release = async || release(hold, outcome, Progress::NotStarted).await;
    let _ = match outcome {
        // The store has failed us already, or the user wants us gone.
        Some(Kind::Unavailable | Kind::Interrupted(_)) => within(RELEASE_TIMEOUT, release()).await,
        _ => repeat_if_broken(limit, release).await,
    };
    hold.ledger.start_over();
    warn(observer, outcome.and_then(|_| hold.ledger.history_warning()));
}

/// Keeps trying a store that is down for as long as the lease lasts, or until `fatal_signal` completes.
pub async fn after_job(
    hold: &mut Hold<'_>,
    end: JobEnd,
    observer: &dyn Observer,
    fatal_signal: impl Future<Output = ()>,
) -> Outcome {
    let (request, kind, tenure) = (hold.request, end.outcome.kind, hold.terms().tenure);
    let has_succeeded = kind.is_success() && !end.was_told_to_end;
    let progress = match kind {
        _ if has_succeeded => Progress::Succeeded,
        Kind::NotFound | Kind::CannotExecute => Progress::FailedToStart,
        _ => Progress::Started,
    };
    let must_record = has_succeeded && request.records.once.is_some();
    let lease_left = end.lease.map_or(request.claim.connect_timeout, |it| it.kill_at().remaining());
    let limit = match must_record {
        true => lease_left.max(request.claim.connect_timeout),
        false => lease_left.clamp(RELEASE_TIMEOUT, LONGEST_PLAIN_RELEASE),
    };
    let give_up = async {
        fatal_signal.await;
        sleep(RELEASE_TIMEOUT).await;
    };
    let released = tokio::select! {
        biased;
        released = persist(limit, async || release(hold, Some(kind), progress).await) => released,
        () = give_up => Err(Error::down("a signal ended the wait for an answer")),
    };
    let (unrecorded, doubt) = match &released {
        Ok(Released { lost, unrecorded }) => {
            (unrecorded.as_ref(), lost.as_ref().map(|key| format!("{key} was no longer ours")))
        }
        // With no lease in the store, only an answer shows that the lock lasted to the end.
        Err(error) if tenure == Tenure::Connection => (
            Some(error),
            Some(format!("the store could not confirm ({error}) that we still held it")),
        ),
        Err(error) => (Some(error), None),
    };
    let mut outcome = end.outcome;
    if let (true, Some(error)) = (must_record, unrecorded) {
        outcome = Kind::Unavailable.because(format!(
            "the job succeeded, but its success could not be recorded in {}, so it may run again: {error}",
            request.address
        ));
    }
    match (doubt, &released) {
        (None, Ok(_)) => observer.tell(Event::Released),
        _ if !matches!(outcome.kind, Kind::Finished(_)) => {}
        (Some(doubt), _) => {
            let message = format!(
                "lock lost: {doubt} when the command {}, so another job may have run beside it",
                end.exit
            );
            match request.on_lost {
                OnLost::Continue => warn(observer, Some(message).filter(|_| !end.ran_unprotected)),
                OnLost::Stop | OnLost::Retry => outcome = Kind::Lost.because(message),
            }
        }
        (None, Err(error)) => {
            let ttl = duration::exact(hold.terms().ttl);
            warn(
                observer,
                Some(format!(
                    "could not release the lock ({error}); it ends by itself within {ttl}"
                )),
            );
        }
    }
    if kind.is_success() && end.was_told_to_end && request.records.once.is_some() {
        let message = "the job was told to end, so its exit 0 does not count as a success";
        warn(observer, Some(message.into()));
    }
    if released.is_ok() && outcome.kind != kind {
        let correction = hold.ledger.history(Some(outcome.kind), Progress::Started);
        if !correction.is_empty() {
            let _ = within(RELEASE_TIMEOUT, hold.store.apply(&correction)).await;
        }
    }
    warn(observer, hold.ledger.history_warning());
    outcome
}

/// A record that cannot be written does not keep the lock from being released.
async fn release(
    hold: &mut Hold<'_>,
    outcome: Option<Kind>,
    progress: Progress,
) -> Result<Released> {
    let (mut unrecorded, mut renewed) = (None, Moment::now());
    loop {
        if !hold.is_fresh() {
            hold.ledger.drop_undos();
        }
        let ops = match hold.ledger.ops_for_release(outcome, progress) {
            Ok(ops) if unrecorded.is_none() => ops,
            other => {
                unrecorded = unrecorded.or(other.err());
                hold.ledger.history(outcome, Progress::Started)
            }
        };
        if let Release::Done { lost, replies } = hold.release(&ops).await? {
            let unrecorded = hold.ledger.read_release_replies(&ops, replies).err().or(unrecorded);
            return Ok(Released { lost, unrecorded });
        }
        if renewed.elapsed() > hold.terms().ttl / 8 {
            renewed = Moment::now();
            hold.renew().await?;
        }
        match hold.ledger.refresh(&mut *hold.store).await {
            Err(error) if error.kind == ErrorKind::Refused => unrecorded = Some(error),
            refreshed => refreshed?,
        }
    }
}

fn warn(observer: &dyn Observer, message: Option<String>) {
    message.into_iter().for_each(|message| observer.tell(Event::Warning { message }));
}
