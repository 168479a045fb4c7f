//! What reaches the keeper from outside, and what it sends back.

use super::keeper::Birth;
use super::link::{KeeperEnd, Note, Order};
use crate::report::{Event, Observer};
use crate::store::Micros;
use crate::sys::clock::Alarm;
use crate::sys::signals::{self, SIGCHLD, SIGCONT, SIGKILL, Signal, Signals};
use crate::sys::{process, readable};
use std::cell::RefCell;
use std::collections::HashSet;
use std::io;
use tokio::io::unix::AsyncFd;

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
    /// Signals sent to the keeper itself, as by `pkill lockrun`.
    heard: RefCell<HashSet<Signal>>,
}

impl Inbox {
    pub fn new(birth: Birth) -> io::Result<Self> {
        Ok(Self {
            birth,
            alarm: Alarm::new()?,
            orders: readable(birth.link)?,
            signals: readable(Signals::new()?)?,
            heard: RefCell::default(),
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
                    let woken = self.read_signals();
                    woken.then_some(Input::Wake)
                }
            };
            if let Some(input) = input {
                return input;
            }
        }
    }

    pub fn pending_order(&self) -> Option<Order> {
        self.birth.link.receive()
    }

    pub fn is_orphaned(&self) -> bool {
        process::parent() != self.birth.front
    }

    /// Whether the keeper got this signal as well, which shows that it was not sent to a group.
    pub fn also_heard(&self, signal: Signal) -> bool {
        self.read_signals();
        self.heard.borrow_mut().remove(&signal)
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
                other => _ = self.heard.borrow_mut().insert(other),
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
