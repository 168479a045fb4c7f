//! What reaches the keeper from outside, and what it sends back.

use super::echo::Echoes;
use super::keeper::Birth;
use super::link::{KeeperEnd, Note, Order};
use crate::lock::Observer;
use crate::model::{Event, Micros};
use crate::sys::clock::{Alarm, Moment};
use crate::sys::signals::{self, SIGCHLD, SIGCONT, SIGKILL, Signal, Signals};
use crate::sys::{process, readable};
use std::cell::RefCell;
use std::io;
use tokio::io::unix::AsyncFd;
use tokio::sync::Notify;

pub enum Input {
    /// A child changed, the alarm rang, or the front died.
    Wake,
    Order(Order),
}

pub struct Inbox {
    pub birth: Birth,
    pub alarm: Alarm,
    pub lock_expected: Notify,
    orders: AsyncFd<KeeperEnd>,
    signals: AsyncFd<Signals>,
    echoes: RefCell<Echoes>,
}

impl Inbox {
    pub fn new(birth: Birth) -> io::Result<Self> {
        Ok(Self {
            birth,
            alarm: Alarm::new()?,
            lock_expected: Notify::new(),
            orders: readable(birth.link)?,
            signals: readable(Signals::new()?)?,
            echoes: RefCell::default(),
        })
    }

    pub fn send(&self, note: &Note) {
        self.birth.link.send(note);
    }

    pub async fn next(&self) -> Input {
        loop {
            let input = tokio::select! {
                biased;
                Ok(mut ready) = self.orders.readable() => self.pending_order().map(Input::Order).or_else(|| {
                    ready.clear_ready();
                    None
                }),
                Ok(mut ready) = self.signals.readable() => {
                    ready.clear_ready();
                    self.read_signals().then_some(Input::Wake)
                }
                signal = self.own_signal() => Some(Input::Order(Order::Signal { signal, to_group: false })),
            };
            if let Some(input) = input {
                return input;
            }
        }
    }

    /// A signal that was sent to the keeper and not to the front.
    async fn own_signal(&self) -> Signal {
        loop {
            let due = self.echoes.borrow().next_due();
            let Some((at, signal)) = due else { return std::future::pending().await };
            tokio::time::sleep(at.remaining()).await;
            if self.echoes.borrow_mut().is_keepers_own(signal, Moment::now()) {
                return signal;
            }
        }
    }

    pub fn pending_order(&self) -> Option<Order> {
        let order = self.birth.link.receive()?;
        if let Order::Signal { signal, .. } = order {
            self.echoes.borrow_mut().relay(signal, Moment::now());
        }
        Some(order)
    }

    pub fn is_orphaned(&self) -> bool {
        process::parent() != self.birth.front
    }

    /// Whether the keeper got this signal as well, which shows that it was not sent to a group.
    pub fn also_heard(&self, signal: Signal) -> bool {
        self.read_signals();
        self.echoes.borrow_mut().account_for(signal)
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
                other => self.echoes.borrow_mut().hear(other, Moment::now()),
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

    fn expect_lock(&self) {
        self.lock_expected.notify_one();
    }
}
