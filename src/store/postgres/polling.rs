//! How often a waiter asks again for a place in a line that is full.

use crate::sys::clock::Moment;
use std::time::Duration;

const SHORTEST: Duration = Duration::from_millis(100);
const LONGEST: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Polling {
    first_asked: Option<Moment>,
    pause: Duration,
}

impl Polling {
    /// A pause adds a tenth to the wait so far. It also grows with what asking costs, so that a
    /// crowd backs off a server that it slows down.
    pub fn refused(&mut self, asked: Moment) {
        let waited = self.first_asked.get_or_insert(asked).elapsed();
        self.pause = (waited / 10).max(asked.elapsed() * 25).clamp(SHORTEST, LONGEST);
    }

    /// Spread out, so that a crowd that came together does not ask together.
    pub fn pause(&self) -> Duration {
        self.pause.mul_f64(0.5 + fastrand::f64())
    }
}
