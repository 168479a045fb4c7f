//! What cuts a wait for the lock short. No job starts after any of it.

use super::group::Placement;
use super::inbox::{Inbox, Input};
use super::link::{ToFront, ToKeeper};
use crate::model::outcome::{Kind, Outcome};
use crate::report::Audience;
use crate::sys::clock::Moment;
use crate::sys::signals::{self, SIGKILL, Signal};
use std::time::Duration;

/// A waiter that is stopped wakes this often, so that it cannot hold up the line.
const WAKE_WHILE_WAITING: Duration = Duration::from_secs(2);
/// A front that is stopped, or whose stderr is blocked, must not delay the job for long.
const SYNC_TIMEOUT: Duration = Duration::from_millis(100);

pub enum Interruption {
    Fatal(Signal),
    Suspend(Signal),
    OuterLockEnded,
}

pub async fn next(inbox: &Inbox) -> Interruption {
    inbox.alarm.set(Some(Moment::now() + WAKE_WHILE_WAITING));
    loop {
        let interruption = match inbox.next().await {
            Input::Message(message) => caused_by(inbox, message),
            Input::Wake => {
                inbox.alarm.set(Some(Moment::now() + WAKE_WHILE_WAITING));
                inbox.is_orphaned().then_some(Interruption::Fatal(SIGKILL))
            }
        };
        if let Some(interruption) = interruption {
            return interruption;
        }
    }
}

fn caused_by(inbox: &Inbox, message: ToKeeper) -> Option<Interruption> {
    let ToKeeper::Signal { signal, .. } = message else { return None };
    let suspends = signals::suspends(signal) && !inbox.init.inherited.mutes(signal);
    inbox
        .is_fatal(signal)
        .then_some(Interruption::Fatal(signal))
        .or(suspends.then_some(Interruption::Suspend(signal)))
}

/// Before a job starts, collects any signal that came first, and lets the front finish printing.
pub async fn check_before_start(
    inbox: &Inbox,
    placement: Placement,
    began: Moment,
) -> Result<(), Interruption> {
    let Audience { narration, progress, .. } = inbox.init.audience;
    let took_a_while = began.elapsed() > Duration::from_millis(1);
    if narration || took_a_while && (progress || placement.is_callers()) {
        sync(inbox).await?;
    }
    let orphaned = inbox.is_orphaned().then_some(Interruption::Fatal(SIGKILL));
    let pending = std::iter::from_fn(|| inbox.pending_message())
        .find_map(|message| caused_by(inbox, message));
    orphaned.or(pending).map_or(Ok(()), Err)
}

/// Waits until the front has passed on every signal that it has had, and printed everything.
pub async fn sync(inbox: &Inbox) -> Result<(), Interruption> {
    inbox.send(&ToFront::Sync);
    let synced = async {
        loop {
            match inbox.next().await {
                Input::Message(ToKeeper::Synced) => return Ok(()),
                Input::Message(message) => caused_by(inbox, message).map_or(Ok(()), Err)?,
                Input::Wake => {}
            }
        }
    };
    tokio::time::timeout(SYNC_TIMEOUT, synced).await.unwrap_or(Ok(()))
}

/// Completes once a signal has asked lockrun to end.
pub async fn fatal(inbox: &Inbox) {
    while !matches!(next(inbox).await, Interruption::Fatal(_)) {}
}

/// A suspended waiter has left the line, and starts no job.
pub async fn suspend(inbox: &Inbox, signal: Signal) -> Option<Outcome> {
    inbox.alarm.set(None);
    inbox.send(&ToFront::Suspend { signal, command: None });
    while !inbox.is_orphaned() {
        match inbox.next().await {
            Input::Message(ToKeeper::Resumed { .. }) => return None,
            Input::Message(ToKeeper::Signal { signal, .. }) if inbox.is_fatal(signal) => {
                return Some(outcome(signal));
            }
            _ => {}
        }
    }
    Some(outcome(SIGKILL))
}

pub fn outcome(signal: Signal) -> Outcome {
    Kind::Interrupted(signal)
        .because(format!("{} ended the wait, so no job was started", signals::name(signal)))
}
