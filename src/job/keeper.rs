//! The process that holds the lock: wait for it, supervise the job, release it.

use super::child::Child;
use super::control_socket::{ControlSocket, Reply};
use super::ending::{Cause, Ending};
use super::group::{Group, Placement};
use super::handle::{End, Handle, Place};
use super::inbox::Inbox;
use super::interruption::{self, Interruption};
use super::link::{KeeperInit, ToFront};
use super::nesting::Nesting;
use super::plan::{Plan, Work};
use super::section::Section;
use super::supervisor::{Job, Supervisor};
use super::{guard, variables};
use crate::lock::admission::{Admission, Admitted};
use crate::lock::release::{self, JobEnd};
use crate::lock::{Hold, Observer, OnLost};
use crate::model::outcome::{Kind, Outcome};
use crate::model::{Event, Micros};
use crate::sys::clock::Moment;
use crate::sys::process;
use crate::sys::{Exit, block_on};
use std::ffi::OsString;
use std::io;

/// Any outcome but the command's own exit code also goes to the front as a message.
pub fn run(plan: &Plan, init: KeeperInit) -> Exit {
    let keep = async {
        let placement = Placement::leave_callers_group()?;
        process::adopt_orphans()?;
        let keeper = Keeper { plan, inbox: Inbox::new(init)?, placement };
        io::Result::Ok(keeper.keep().await)
    };
    let outcome = block_on(keep).and_then(|kept| kept).unwrap_or_else(Outcome::from);
    let code = outcome.kind.exit().code();
    if outcome.kind != Kind::Finished(Exit::Code(code)) && process::parent() == init.front {
        init.link.send_blocking(&ToFront::Done(outcome));
    }
    Exit::Code(code)
}

struct Keeper<'a> {
    plan: &'a Plan,
    inbox: Inbox,
    placement: Placement,
}

impl Keeper<'_> {
    async fn keep(&self) -> Outcome {
        let request = &self.plan.request;
        let began = Moment::now();
        loop {
            let mut nesting = match Nesting::discover(request).await {
                Ok(nesting) => nesting,
                Err(error) => return error.into(),
            };
            let mut hold = Hold::new(request, nesting.held.clone(), &self.inbox);
            let outcome = self.wait_and_hold(&mut hold, &mut nesting, began).await;
            hold.close().await;
            match outcome {
                Some(outcome) => return outcome,
                None => self.inbox.claiming(&request.claim.keys),
            }
        }
    }

    /// `None` means that we are to start over, with a new wait for the lock.
    async fn wait_and_hold(
        &self,
        hold: &mut Hold<'_>,
        nesting: &mut Nesting,
        began: Moment,
    ) -> Option<Outcome> {
        let mut admission = Admission::new(hold, &self.inbox, began);
        let waited = tokio::select! {
            biased;
            interruption = interruption::next(&self.inbox) => Err(interruption),
            () = nesting.outer_lock_ended() => Err(Interruption::OuterLockEnded),
            () = self.plan.work.ended_early() => Ok(Err(Kind::Usage.because("the process named by --pid ended during the wait"))),
            result = admission.run() => Ok(result),
        };
        admission.leave().await;
        let refusal = match waited {
            Ok(Ok(admitted)) => {
                let fence = variables::fence(hold, nesting, &admitted);
                self.inbox.tell(Event::Acquired { fence: fence.0 });
                // A fixed lease has been made by now, and only its handle can release it.
                let checked = match self.plan.work {
                    Work::FixedLease => Ok(()),
                    _ => interruption::check_before_start(&self.inbox, self.placement, began).await,
                };
                match checked {
                    Ok(()) => return self.hold(hold, nesting, fence, admitted).await,
                    Err(interruption) => Err(interruption),
                }
            }
            Ok(Err(outcome)) => Ok(outcome),
            Err(interruption) => Err(interruption),
        };
        let outcome = match &refusal {
            Ok(outcome) => Some(outcome.clone()),
            Err(Interruption::Fatal(signal)) => Some(interruption::outcome(*signal)),
            Err(Interruption::Suspend(_) | Interruption::OuterLockEnded) => None,
        };
        release::without_job(hold, outcome.as_ref().map(|it| it.kind), &self.inbox).await;
        match refusal {
            Err(Interruption::Suspend(signal)) => interruption::suspend(&self.inbox, signal).await,
            _ => outcome,
        }
    }

    async fn hold(
        &self,
        hold: &mut Hold<'_>,
        nesting: &mut Nesting,
        fence: Micros,
        admitted: Admitted,
    ) -> Option<Outcome> {
        let socket = ControlSocket::open(&hold.claim.info.token);
        let started = match &self.plan.work {
            Work::Command(command) => {
                self.spawn(command, &variables::all(hold, fence, &admitted), socket.ok())
            }
            Work::Section(section) => socket
                .and_then(|socket| Section::new(section, socket, self.inbox.init.front))
                .inspect(|_| self.hand_over(hold, fence, End::with_holder_here()))
                .map(|section| Box::new(section) as _)
                .map_err(Outcome::from),
            Work::FixedLease => {
                let until = hold.leases.first().and_then(|lease| lease.holding.until);
                let end =
                    until.filter(|_| hold.request.owner.is_none()).map_or(End::Unknown, End::At);
                if hold.nested.is_empty() {
                    nesting.leave();
                }
                self.hand_over(hold, fence, end);
                guard::run(hold, socket.ok(), &self.inbox).await;
                return Some(Outcome::finished(Exit::SUCCESS));
            }
        };
        let mut job = match started {
            Ok(job) => job,
            Err(outcome) => {
                let (exit, lease) = (outcome.kind.exit(), Some(admitted.lease));
                let end =
                    JobEnd { outcome, exit, was_told_to_end: false, ran_unprotected: false, lease };
                return Some(
                    release::after_job(hold, end, &self.inbox, interruption::fatal(&self.inbox))
                        .await,
                );
            }
        };
        let supervisor = Supervisor::new(self.plan, &self.inbox, &mut *job);
        let mut ending = supervisor.run(hold, admitted.lease, nesting).await;
        let outcome = self.release(hold, &mut ending).await;
        job.conclude(if outcome.kind.is_success() { Reply::Released } else { Reply::Ended });
        if self.plan.request.on_lost == OnLost::Retry
            && matches!(ending.cause, Some(Cause::Lost(_)))
            && !ending.forbids_restart
        {
            let loss = outcome.message.unwrap_or_default();
            self.inbox
                .tell(Event::Warning { message: format!("{loss}; waiting to start it again") });
            return None;
        }
        Some(outcome)
    }

    fn spawn(
        &self,
        command: &[OsString],
        variables: &[(&str, String)],
        socket: Option<ControlSocket>,
    ) -> Result<Box<dyn Job>, Outcome> {
        let group = Group::prepare(self.placement, self.inbox.init.front)?;
        let child = Child::spawn(command, variables, group, socket, self.inbox.init)?;
        self.inbox.tell(Event::Started { pid: child.pid });
        Ok(Box::new(child))
    }

    /// Lets `acquire` print its handle and return.
    fn hand_over(&self, hold: &Hold, fence: Micros, end: End) {
        let place = Place::new(&hold.request.address, end, hold.claim.keys[0].clone());
        let handle = Handle { fence, token: hold.claim.info.token.clone(), place: Some(place) };
        process::leave_working_directory();
        self.inbox.send(&ToFront::Holding { handle: handle.to_string() });
    }

    async fn release(&self, hold: &mut Hold<'_>, ending: &mut Ending) -> Outcome {
        let outcome = ending.outcome(self.plan);
        let records = &self.plan.request.records;
        // A signal to the whole group can end the job before we hear of it.
        let was_told_to_end = ending.was_told_to_end
            || outcome.kind.is_success()
                && (records.once.is_some() || records.history.is_some())
                && matches!(interruption::sync(&self.inbox).await, Err(Interruption::Fatal(_)));
        let Ending { exit, ran_unprotected, lease, .. } = *ending;
        let end = JobEnd { outcome, exit, was_told_to_end, ran_unprotected, lease };
        let fatal_signal = async {
            interruption::fatal(&self.inbox).await;
            ending.forbids_restart = true;
        };
        release::after_job(hold, end, &self.inbox, fatal_signal).await
    }
}
