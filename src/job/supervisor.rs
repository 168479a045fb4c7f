//! The event loop around a job. It gathers events, asks `decide`, and carries out the answer.

use super::Plan;
use super::decide::{Action, Decider, Event, Rules, Target};
use super::door::Verdict;
use super::ending::Ending;
use super::inbox::{Inbox, Input};
use super::link::Order;
use super::nesting::Nesting;
use crate::lock::Observer;
use crate::lock::renewal::{self, Report};
use crate::model;
use crate::model::Lease;
use crate::store::Store;
use crate::sys::clock::Moment;
use crate::sys::process::Pid;
use crate::sys::signals::{SIGKILL, Signal};
use async_trait::async_trait;
use std::pin::pin;
use std::time::Duration;

/// A job that ends sooner than this never pays for a witness or a second connection.
const SETTLE: Duration = Duration::from_millis(10);

/// What a lock protects, as the supervisor sees it.
#[async_trait(?Send)]
pub trait Job {
    /// Returns a process that we may not signal, if there is one.
    fn send(&mut self, target: Target, signal: Signal) -> Option<Pid>;
    /// What has happened to the job since the last call.
    fn poll(&mut self) -> Vec<Event>;
    /// Returns when `poll` may have news that no signal announces.
    async fn stirred(&mut self);
    /// What a signal to lockrun means for this job.
    fn interpret(&self, signal: Signal, to_group: bool, inbox: &Inbox) -> Event;
    /// The job has outlasted `SETTLE`.
    fn settle(&mut self) {}
    /// The front could not be suspended. Without lockrun, the kernel would have refused the job too.
    fn refuse_suspension(&mut self) {}
    fn dismiss_guests(&mut self) {}
    /// The lock has been given up.
    fn conclude(&mut self, _verdict: Verdict) {}
}

pub struct Supervisor<'a> {
    plan: &'a Plan,
    inbox: &'a Inbox,
    job: &'a mut dyn Job,
    has_warned: bool,
}

impl<'a> Supervisor<'a> {
    pub fn new(plan: &'a Plan, inbox: &'a Inbox, job: &'a mut dyn Job) -> Self {
        Self { plan, inbox, job, has_warned: false }
    }

    pub async fn run(mut self, store: &mut dyn Store, lease: Lease, nesting: &Nesting) -> Ending {
        let Plan { grace, wait_all, max_runtime, .. } = *self.plan;
        let on_lost = self.plan.request.on_lost;
        let rules = Rules {
            grace,
            on_lost,
            wait_all,
            time_up_at: max_runtime.map(|limit| Moment::now() + limit),
        };
        let mut decider = Decider::new(rules, store.expires().then_some(lease));
        let (reports, mut reported) = tokio::sync::mpsc::unbounded_channel();
        let mut renewing =
            pin!(renewal::keep(store, lease, on_lost, |report| drop(reports.send(report))));
        let mut settling = pin!(tokio::time::sleep(SETTLE));
        let (mut settled, mut outer_ended, mut orphaned) = (false, false, false);
        let mut events = vec![Event::Tick];
        loop {
            let now = Moment::now();
            let mut actions: Vec<_> =
                events.drain(..).flat_map(|event| decider.step(now, event)).collect();
            if let Some(ending) = decider.ending(now) {
                actions.retain(|action| matches!(action, Action::Warn(_)));
                actions.into_iter().for_each(|action| self.carry_out(action));
                return ending;
            }
            self.inbox.alarm.set(decider.next_deadline(now));
            actions.into_iter().for_each(|action| self.carry_out(action));
            tokio::select! {
                biased;
                Some(report) = reported.recv() => events.push(Event::Lock(report)),
                input = self.inbox.next() => events.extend(self.on_input(input)),
                () = self.job.stirred() => {}
                () = nesting.outer_lock_ended(), if !outer_ended => {
                    outer_ended = true;
                    events.push(Event::Lock(Report::Lost("the lockrun that this call was nested in has ended".into())));
                }
                () = &mut settling, if !settled => {
                    settled = true;
                    self.job.settle();
                }
                never = &mut renewing, if settled => match never {},
            }
            if self.inbox.is_orphaned() && !std::mem::replace(&mut orphaned, true) {
                events.push(Event::Signal { signal: SIGKILL, target: None, fatal: true });
            }
            events.extend(self.job.poll());
            events.push(Event::Tick);
        }
    }

    fn on_input(&mut self, input: Input) -> Option<Event> {
        match input {
            Input::Order(Order::Signal { signal, to_group }) => {
                return Some(self.job.interpret(signal, to_group, self.inbox));
            }
            Input::Order(Order::Awake { was_suspended: false }) => self.job.refuse_suspension(),
            Input::Order(Order::Synced | Order::Awake { .. }) | Input::Wake => {}
        }
        None
    }

    fn carry_out(&mut self, action: Action) {
        match action {
            Action::Send(target, signal) => {
                if let Some(pid) = self.job.send(target, signal)
                    && !std::mem::replace(&mut self.has_warned, true)
                {
                    let message = format!(
                        "not permitted to signal process {pid} of the job; the lock is kept until it ends"
                    );
                    self.inbox.tell(model::Event::Warning { message });
                }
            }
            Action::DismissGuests => self.job.dismiss_guests(),
            Action::Narrate(message) => self.inbox.tell(model::Event::Notice { message }),
            Action::Warn(message) => self.inbox.tell(model::Event::Warning { message }),
        }
    }
}
