//! Counts a signal once when it reaches both the front and the keeper, as `pkill lockrun`'s does.

use crate::sys::clock::Moment;
use crate::sys::signals::Signal;
use std::collections::BTreeMap;
use std::time::Duration;

/// How long the keeper waits to hear of a signal from the front, before it takes it as its own.
const ECHO: Duration = Duration::from_millis(100);
/// Copies of a signal this close together count as one.
const SAME_SIGNAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Echoes {
    /// Signals sent to the keeper itself that the front has not accounted for, and when.
    heard: BTreeMap<Signal, Moment>,
    /// When the front last passed on each signal.
    relayed: BTreeMap<Signal, Moment>,
}

impl Echoes {
    pub fn hear(&mut self, signal: Signal, now: Moment) {
        self.heard.insert(signal, now);
    }

    pub fn relay(&mut self, signal: Signal, now: Moment) {
        self.relayed.insert(signal, now);
    }

    /// Whether the keeper had this signal too.
    pub fn account_for(&mut self, signal: Signal) -> bool {
        self.heard.remove(&signal).is_some()
    }

    /// The next signal to call `is_keepers_own` on, and when.
    pub fn next_due(&self) -> Option<(Moment, Signal)> {
        self.heard.iter().map(|(&signal, &at)| (at + ECHO, signal)).min()
    }

    pub fn is_keepers_own(&mut self, signal: Signal, now: Moment) -> bool {
        self.account_for(signal)
            && self.relayed.get(&signal).is_none_or(|&at| now - at >= SAME_SIGNAL)
    }
}
