//! The process that holds the lock: wait for it, supervise the job, release it.

use super::child::Child;
use super::control_socket::{ControlSocket, Reply};
use super::ending::Cause;
use super::group::{Group, Placement};
use super::inbox::Inbox;
use super::interruption::{self, Interruption};
use super::link::{KeeperInit, ToFront};
use super::nesting::Nesting;
use super::plan::{Plan, Work};
use super::release::{self, RELEASE_TIMEOUT};
use super::section::Section;
use super::supervisor::{Job, Supervisor};
use crate::lock::admission::{Admission, Admitted};
use crate::lock::{Observer, OnLost};
use crate::model::outcome::{Kind, Outcome};
use crate::model::{Event, Key, Micros};
use crate::net::within;
use crate::store::{Claim, Store};
use crate::sys::clock::Moment;
use crate::sys::process;
use crate::sys::{Exit, block_on};
use std::io;
use tokio::time::timeout;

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
            let nesting = match Nesting::discover(request).await {
                Ok(nesting) => nesting,
                Err(error) => return error.into(),
            };
            if nesting.keys != request.claim.keys || self.plan.request.on_lost == OnLost::Retry {
                self.inbox.send(&ToFront::Claiming(nesting.keys.clone()));
            }
            let mut store =
                request.address.open(Claim { keys: nesting.keys.clone(), ..request.claim.clone() });
            let outcome = self.wait_and_hold(&mut *store, &nesting, began).await;
            let _ = timeout(RELEASE_TIMEOUT, store.close()).await;
            if let Some(outcome) = outcome {
                return outcome;
            }
        }
    }

    /// `None` means that we are to start over, with a new wait for the lock.
    async fn wait_and_hold(
        &self,
        store: &mut dyn Store,
        nesting: &Nesting,
        began: Moment,
    ) -> Option<Outcome> {
        let admission = async {
            let admitted =
                Admission::new(store, &self.plan.request, &nesting.keys, &self.inbox, began)
                    .run()
                    .await?;
            self.inbox.tell(Event::Acquired { fence: nesting.fence(admitted.fence).0 });
            Ok(admitted)
        };
        let waited = tokio::select! {
            biased;
            interruption = interruption::next(&self.inbox) => Err(interruption),
            () = nesting.outer_lock_ended() => Err(Interruption::OuterLockEnded),
            () = self.plan.work.ended_early() => Ok(Err(Kind::Usage.because("the process named by --pid ended during the wait"))),
            result = admission => interruption::check_before_start(&self.inbox, self.placement, began).await.map(|()| result),
        };
        let refusal = match waited {
            Ok(Ok(admitted)) => return self.hold(store, nesting, admitted).await,
            Ok(Err(outcome)) => Ok(outcome),
            Err(interruption) => Err(interruption),
        };
        let _ = within(RELEASE_TIMEOUT, store.release()).await;
        match refusal {
            Ok(outcome) => Some(outcome),
            Err(Interruption::Fatal(signal)) => Some(interruption::outcome(signal)),
            Err(Interruption::Suspend(signal)) => interruption::suspend(&self.inbox, signal).await,
            Err(Interruption::OuterLockEnded) => None,
        }
    }

    async fn hold(
        &self,
        store: &mut dyn Store,
        nesting: &Nesting,
        Admitted { fence, lease }: Admitted,
    ) -> Option<Outcome> {
        let mut job = match self.start(nesting, fence) {
            Ok(job) => job,
            Err(outcome) => {
                let _ = within(RELEASE_TIMEOUT, store.release()).await;
                return Some(outcome);
            }
        };
        let ending =
            Supervisor::new(self.plan, &self.inbox, &mut *job).run(store, lease, nesting).await;
        let outcome = release::record_and_release(self.plan, store, &ending, &self.inbox).await;
        job.conclude(if outcome.kind == Kind::Finished(Exit::SUCCESS) {
            Reply::Released
        } else {
            Reply::Ended
        });
        drop(job);
        if self.plan.request.on_lost == OnLost::Retry
            && matches!(ending.cause, Some(Cause::Lost(_)))
            && !ending.signalled
        {
            self.inbox.tell(Event::Warning {
                message: format!(
                    "{}; waiting to start it again",
                    outcome.message.unwrap_or_default()
                ),
            });
            return None;
        }
        Some(outcome)
    }

    fn start(&self, nesting: &Nesting, fence: Micros) -> Result<Box<dyn Job>, Outcome> {
        let (request, init, fence) = (&self.plan.request, self.inbox.init, nesting.fence(fence));
        let token = &request.claim.owner.token;
        let socket = ControlSocket::open(token);
        match &self.plan.work {
            Work::Section(extent) => {
                let section = Section::new(extent, socket?, init.front)?;
                process::leave_working_directory();
                self.inbox.send(&ToFront::Holding { handle: format!("{}.{token}", fence.0) });
                Ok(Box::new(section))
            }
            Work::Command(command) => {
                let variables = [
                    ("LOCKRUN_KEY", Key::list(&request.claim.keys, "\n")),
                    ("LOCKRUN_FENCE", fence.0.to_string()),
                    Nesting::variable(request, fence),
                ];
                let group = Group::prepare(self.placement, init.front)?;
                let child = Child::spawn(command, &variables, group, socket.ok(), init)?;
                self.inbox.tell(Event::Started { pid: child.pid });
                Ok(Box::new(child))
            }
        }
    }
}
