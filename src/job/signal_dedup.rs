//! Counts a signal once when it reaches both the front and the keeper, as `pkill lockrun`'s does.

use crate::sys::clock::Moment;
use crate::sys::signals::Signal;
use std::collections::BTreeMap;
use std::time::Duration;

/// How long the keeper waits for the front to relay a signal that the keeper got directly.
const RELAY_TIMEOUT: Duration = Duration::from_millis(100);
/// Copies of a signal this close together count as one.
const SAME_SIGNAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct SignalDedup {
    /// Signals sent to the keeper itself that the front has not relayed, and when.
    direct: BTreeMap<Signal, Moment>,
    /// When the front last passed on each signal.
    relayed: BTreeMap<Signal, Moment>,
}

impl SignalDedup {
    pub fn record_direct(&mut self, signal: Signal, now: Moment) {
        self.direct.insert(signal, now);
    }

    pub fn record_relayed(&mut self, signal: Signal, now: Moment) {
        self.relayed.insert(signal, now);
    }

    /// Whether the keeper got this signal directly. Forgets it, so that it counts once.
    pub fn take_direct(&mut self, signal: Signal) -> bool {
        self.direct.remove(&signal).is_some()
    }

    /// The next signal to call `is_keepers_own` on, and when.
    pub fn next_due(&self) -> Option<(Moment, Signal)> {
        self.direct.iter().map(|(&signal, &at)| (at + RELAY_TIMEOUT, signal)).min()
    }

    /// Whether the signal went to the keeper alone, and so has yet to be acted on.
    pub fn is_keepers_own(&mut self, signal: Signal, now: Moment) -> bool {
        self.take_direct(signal)
            && self.relayed.get(&signal).is_none_or(|&at| now - at >= SAME_SIGNAL)
    }
}
