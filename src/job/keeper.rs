//! The process that holds the lock: wait for it, supervise the job, release it.

use super::child::{Child, Placement};
use super::door::{Door, Verdict};
use super::ending::{Cause, Ending};
use super::inbox::Inbox;
use super::interruption::{self, Interruption};
use super::link::{KeeperEnd, Note};
use super::nesting::Nesting;
use super::section::Section;
use super::supervisor::{Job, Supervisor};
use super::{Plan, Work, block_on};
use crate::duration;
use crate::lock::admission::{Admission, Admitted};
use crate::lock::{Key, OnLost, renewal};
use crate::outcome::{Exit, Kind, Outcome};
use crate::report::{Audience, Event, Observer};
use crate::store::{Claim, Error, Micros, Release, Store};
use crate::sys::clock::Moment;
use crate::sys::process::{self, Pid};
use crate::sys::signals::Inherited;
use std::io;
use std::time::Duration;

/// For leaving a store on which we run no job.
const BRIEFLY: Duration = Duration::from_millis(600);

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
        io::Result::Ok(Keeper { plan, inbox: Inbox::new(birth)?, placement }.keep().await)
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
            let _ = tokio::time::timeout(BRIEFLY, store.close()).await;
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
        };
        let refusal = match waited {
            Ok(Ok(admitted)) => return self.hold(store, nesting, admitted).await,
            Ok(Err(outcome)) => Ok(outcome),
            Err(interruption) => Err(interruption),
        };
        let _ = Error::within(BRIEFLY, store.release()).await;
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
                let _ = Error::within(BRIEFLY, store.release()).await;
                return Some(outcome);
            }
        };
        let ending =
            Supervisor::new(self.plan, &self.inbox, &mut *job).run(store, lease, nesting).await;
        let outcome = self.let_go(store, &ending).await;
        job.conclude(if outcome.kind == Kind::Finished(Exit::SUCCESS) {
            Verdict::Released
        } else {
            Verdict::Lapsed
        });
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
        let (claim, fence) = (&self.plan.request.claim, nesting.fence(fence));
        let door = Door::open(&claim.owner.token);
        let Work::Command(command) = &self.plan.work else {
            let section = Section::new(&self.plan.work, door?, self.inbox.birth.front)?;
            self.inbox
                .send(&Note::Holding { handle: format!("{}.{}", fence.0, claim.owner.token) });
            return Ok(Box::new(section));
        };
        let variables = [
            ("LOCKRUN_KEY", Key::list(&claim.keys, "\n")),
            ("LOCKRUN_FENCE", fence.0.to_string()),
            Nesting::variable(&self.plan.request, fence),
        ];
        let child = Child::spawn(command, &variables, self.placement, door.ok(), self.inbox.birth)?;
        self.inbox.tell(Event::Started { pid: child.pid });
        Ok(Box::new(child))
    }

    /// Records a success while the lock is still held, and then releases it.
    async fn let_go(&self, store: &mut dyn Store, ending: &Ending) -> Outcome {
        let request = &self.plan.request;
        let mut outcome = ending.outcome(self.plan);
        if let (Some(once), Kind::Finished(Exit::SUCCESS)) = (&request.once, outcome.kind)
            && let Err(error) = renewal::persist(request.claim.connect_timeout, async || {
                once.record(store, &request.claim.keys).await
            })
            .await
        {
            let cause = format!(
                "the job succeeded, but its success could not be recorded in {}, so it may run again: {error}",
                request.address
            );
            outcome = Kind::Unavailable.because(cause);
        }
        let lease_left = ending.lease.map_or(Duration::ZERO, |lease| lease.kill_at().remaining());
        let patience = lease_left.min(request.claim.connect_timeout).max(BRIEFLY);
        let ended_by_itself = matches!(outcome.kind, Kind::Finished(_));
        match renewal::persist(patience, async || store.release().await).await {
            Ok(Release::Released) => self.inbox.tell(Event::Released),
            Ok(Release::Lost(key)) if ended_by_itself => {
                let message = format!(
                    "lock lost: {key} was no longer ours when the command {}, so another job may have run beside it",
                    ending.exit
                );
                match request.on_lost {
                    OnLost::Continue if ending.ran_unprotected => {}
                    OnLost::Continue => self.inbox.tell(Event::Warning { message }),
                    OnLost::Stop | OnLost::Retry => outcome = Kind::Lost.because(message),
                }
            }
            Err(error) if ended_by_itself => {
                let message = format!(
                    "could not release the lock ({error}); it ends by itself within {}",
                    duration::exact(request.claim.ttl)
                );
                self.inbox.tell(Event::Warning { message });
            }
            Ok(Release::Lost(_)) | Err(_) => {}
        }
        outcome
    }
}
