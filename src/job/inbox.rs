//! What reaches the keeper from outside, and what it sends back.

use super::keeper::Birth;
use super::link::{KeeperEnd, Note, Order};
use crate::report::{Event, Observer};
use crate::store::Micros;
use crate::sys::clock::{Alarm, Moment};
use crate::sys::signals::{self, SIGCHLD, SIGCONT, SIGKILL, Signal, Signals};
use crate::sys::{process, readable};
use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::time::Duration;
use tokio::io::unix::AsyncFd;

/// How long the keeper waits to hear of a signal from the front, before it takes it as its own.
const ECHO: Duration = Duration::from_millis(100);
/// Copies of a signal that reach two of lockrun's processes this close together count as one.
const SAME_SIGNAL: Duration = Duration::from_secs(1);

pub enum Input {
    /// A child changed, the alarm rang, or the front died.
    Wake,
    Order(Order),
}

pub struct Inbox {
    pub birth: Birth,
    pub alarm: Alarm,
    orders: AsyncFd<KeeperEnd>,
    signals: AsyncFd<Signals>,
    /// Signals sent to the keeper itself, as by `pkill lockrun`, and when.
    heard: RefCell<HashMap<Signal, Moment>>,
    /// When the front last passed on each signal.
    relayed: RefCell<HashMap<Signal, Moment>>,
}

impl Inbox {
    pub fn new(birth: Birth) -> io::Result<Self> {
        Ok(Self {
            birth,
            alarm: Alarm::new()?,
            orders: readable(birth.link)?,
            signals: readable(Signals::new()?)?,
            heard: RefCell::default(),
            relayed: RefCell::default(),
        })
    }

    pub fn send(&self, note: &Note) {
        self.birth.link.send(note);
    }

    pub async fn next(&self) -> Input {
        loop {
            let oldest = self.heard.borrow().iter().map(|(&signal, &at)| (at, signal)).min();
            let input = tokio::select! {
                biased;
                Ok(mut ready) = self.orders.readable() => self.pending_order().map(Input::Order).or_else(|| {
                    ready.clear_ready();
                    None
                }),
                Ok(mut ready) = self.signals.readable() => {
                    ready.clear_ready();
                    let woken = self.read_signals();
                    woken.then_some(Input::Wake)
                }
                () = async { tokio::time::sleep((oldest.unwrap_or_default().0 + ECHO).remaining()).await }, if oldest.is_some() => {
                    oldest.and_then(|(_, signal)| self.take_as_own(signal)).map(Input::Order)
                }
            };
            if let Some(input) = input {
                return input;
            }
        }
    }

    pub fn pending_order(&self) -> Option<Order> {
        let order = self.birth.link.receive()?;
        if let Order::Signal { signal, .. } = order {
            self.relayed.borrow_mut().insert(signal, Moment::now());
        }
        Some(order)
    }

    fn take_as_own(&self, signal: Signal) -> Option<Order> {
        self.heard.borrow_mut().remove(&signal);
        let was_relayed =
            self.relayed.borrow().get(&signal).is_some_and(|at| at.elapsed() < SAME_SIGNAL);
        (!was_relayed).then_some(Order::Signal { signal, to_group: false })
    }

    pub fn is_orphaned(&self) -> bool {
        process::parent() != self.birth.front
    }

    /// Whether the keeper got this signal as well, which shows that it was not sent to a group.
    pub fn also_heard(&self, signal: Signal) -> bool {
        self.read_signals();
        self.heard.borrow_mut().remove(&signal).is_some()
    }

    /// Whether the signal would have ended a command that had not started to handle it.
    pub fn is_fatal(&self, signal: Signal) -> bool {
        signal == SIGKILL
            || signals::is_fatal_by_default(signal) && !self.birth.inherited.mutes(signal)
    }

    fn read_signals(&self) -> bool {
        let mut woken = false;
        while let Some(received) = self.signals.get_ref().receive() {
            match received.signal {
                SIGCHLD | SIGCONT => woken = true,
                // The kernel's own, such as SIGIO, are not for the job.
                _ if [0, process::id()].contains(&received.sender) => {}
                other => _ = self.heard.borrow_mut().insert(other, Moment::now()),
            }
        }
        woken
    }
}

impl Observer for Inbox {
    fn listens(&self) -> bool {
        self.birth.audience.events
    }

    fn shows_progress(&self) -> bool {
        self.birth.audience.progress
    }

    fn tell(&self, event: Event) {
        if self.listens() || event.is_warning() {
            self.send(&Note::Event(event, Micros::local_now()));
        }
    }

    fn show_progress(&self, line: String) {
        self.send(&Note::Progress(line));
    }
}
