//! The lease clock.

use crate::sys::clock::Moment;
use std::time::Duration;

/// A lease, counted from when the request for it was sent. The store started its own count later.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Lease {
    pub sent: Moment,
    pub ttl: Duration,
}

impl Lease {
    /// Early enough that an outage of a third of the lease ends well before `stop_at`.
    pub fn renew_at(self) -> Moment {
        self.sent + self.ttl / 4
    }

    /// Past this, the lease is too old to start a job on.
    pub fn stale_at(self) -> Moment {
        self.sent + self.ttl / 3
    }

    /// When to send SIGTERM, so that as much of `grace` as possible fits before `kill_at`.
    pub fn stop_at(self, grace: Duration) -> Moment {
        self.sent + (self.ttl * 3 / 4).max(Self::safe_span(self.ttl).saturating_sub(grace))
    }

    pub fn kill_at(self) -> Moment {
        self.sent + Self::safe_span(self.ttl)
    }

    /// How long a job may run with no renewal. The last tenth is for the kill to land, and for
    /// clocks that run at different speeds.
    pub fn safe_span(ttl: Duration) -> Duration {
        ttl * 9 / 10
    }

    /// How long a server may take to answer before we look for another.
    pub fn longest_silence(ttl: Duration) -> Duration {
        (ttl / 8).min(Duration::from_secs(2))
    }
}
