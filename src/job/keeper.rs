//! The process that holds the lock: wait for it, supervise the job, release it.

use super::child::Child;
use super::door::{Door, Verdict};
use super::ending::Cause;
use super::group::{Group, Placement};
use super::inbox::Inbox;
use super::interruption::{self, Interruption};
use super::link::{KeeperEnd, Note};
use super::nesting::Nesting;
use super::parting::{self, BRIEFLY};
use super::section::Section;
use super::supervisor::{Job, Supervisor};
use super::{Plan, Work};
use crate::lock::admission::{Admission, Admitted};
use crate::lock::{Observer, OnLost};
use crate::model::outcome::{Kind, Outcome};
use crate::model::{Event, Key, Micros};
use crate::net::within;
use crate::report::Audience;
use crate::store::{Claim, Store};
use crate::sys::clock::Moment;
use crate::sys::process::{self, Pid};
use crate::sys::signals::Inherited;
use crate::sys::{Exit, block_on};
use std::cell::Cell;
use std::convert::Infallible;
use std::io;
use std::time::Duration;
use tokio::time::{sleep, timeout};

/// A run that had to wait is likely to have another behind it. Our exit, and that of our server
/// process, would compete with that one's start for a core.
const HEAD_START: Duration = Duration::from_millis(2);
/// An empty process group shows as a zombie, so none is kept through a long wait.
const STAY_READY: Duration = Duration::from_millis(50);

/// What the keeper inherits from the front.
#[derive(Clone, Copy)]
pub struct Birth {
    pub link: KeeperEnd,
    pub front: Pid,
    pub inherited: Inherited,
    pub audience: Audience,
}

/// Any outcome but the command's own exit code also goes to the front as a note.
pub fn run(plan: &Plan, birth: Birth) -> Exit {
    let keep = async {
        let placement = Placement::leave_callers_group()?;
        process::adopt_orphans()?;
        let keeper = Keeper { plan, inbox: Inbox::new(birth)?, placement, group: Cell::default() };
        io::Result::Ok(keeper.keep().await)
    };
    let outcome = block_on(keep).and_then(|kept| kept).unwrap_or_else(Outcome::from);
    let code = outcome.kind.exit().code();
    if outcome.kind != Kind::Finished(Exit::Code(code)) && process::parent() == birth.front {
        birth.link.send_surely(&Note::Done(outcome));
    }
    Exit::Code(code)
}

struct Keeper<'a> {
    plan: &'a Plan,
    inbox: Inbox,
    placement: Placement,
    /// Made ahead of time, if there was time.
    group: Cell<Option<Group>>,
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
                self.inbox.send(&Note::Claiming(nesting.keys.clone()));
            }
            let mut store =
                request.address.open(Claim { keys: nesting.keys.clone(), ..request.claim.clone() });
            let outcome = self.take_turn(&mut *store, &nesting, began).await;
            let _ = timeout(BRIEFLY, store.close()).await;
            if let Some(outcome) = outcome {
                return outcome;
            }
        }
    }

    /// `None` means that the whole turn is to be taken again.
    async fn take_turn(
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
            () = self.plan.work.is_moot() => Ok(Err(Kind::Usage.because("the process named by --pid ended during the wait"))),
            verdict = admission => interruption::last_call(&self.inbox, self.placement, began).await.map(|()| verdict),
            never = self.get_ready() => match never {},
        };
        let refusal = match waited {
            Ok(Ok(admitted)) => return self.hold(store, nesting, admitted).await,
            Ok(Err(outcome)) => Ok(outcome),
            Err(interruption) => Err(interruption),
        };
        self.group.take();
        let _ = within(BRIEFLY, store.release()).await;
        match refusal {
            Ok(outcome) => Some(outcome),
            Err(Interruption::Fatal(signal)) => Some(interruption::outcome(signal)),
            Err(Interruption::Suspend(signal)) => interruption::suspend(&self.inbox, signal).await,
            Err(Interruption::OuterLockEnded) => None,
        }
    }

    /// Uses the time that a server takes to answer.
    async fn get_ready(&self) -> Infallible {
        let Work::Command(_) = self.plan.work else { return std::future::pending().await };
        loop {
            self.inbox.lock_expected.notified().await;
            // Lets the request go out first.
            tokio::task::yield_now().await;
            self.group.set(Group::prepare(self.placement, self.inbox.birth.front).ok());
            sleep(STAY_READY).await;
            self.group.take();
        }
    }

    async fn hold(
        &self,
        store: &mut dyn Store,
        nesting: &Nesting,
        Admitted { fence, lease, has_waited }: Admitted,
    ) -> Option<Outcome> {
        let mut job = match self.start(nesting, fence) {
            Ok(job) => job,
            Err(outcome) => {
                let _ = within(BRIEFLY, store.release()).await;
                return Some(outcome);
            }
        };
        let ending =
            Supervisor::new(self.plan, &self.inbox, &mut *job).run(store, lease, nesting).await;
        let outcome = parting::let_go(self.plan, store, &ending, &self.inbox).await;
        job.conclude(if outcome.kind == Kind::Finished(Exit::SUCCESS) {
            Verdict::Released
        } else {
            Verdict::Lapsed
        });
        drop(job);
        if has_waited {
            sleep(HEAD_START).await;
        }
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
        let (request, birth, fence) = (&self.plan.request, self.inbox.birth, nesting.fence(fence));
        let token = &request.claim.owner.token;
        let door = Door::open(token);
        match &self.plan.work {
            Work::Section(extent) => {
                let section = Section::new(extent, door?, birth.front)?;
                self.inbox.send(&Note::Holding { handle: format!("{}.{token}", fence.0) });
                Ok(Box::new(section))
            }
            Work::Command(command) => {
                let variables = [
                    ("LOCKRUN_KEY", Key::list(&request.claim.keys, "\n")),
                    ("LOCKRUN_FENCE", fence.0.to_string()),
                    Nesting::variable(request, fence),
                ];
                let group = self
                    .group
                    .take()
                    .map_or_else(|| Group::prepare(self.placement, birth.front), Ok)?;
                let child = Child::spawn(command, &variables, group, door.ok(), birth)?;
                self.inbox.tell(Event::Started { pid: child.pid });
                Ok(Box::new(child))
            }
        }
    }
}
