//! Real servers, proxies and terminals for the tests and the benchmark.

pub mod certificates;
pub mod postgres;
pub mod process;
pub mod proxy;
pub mod redis;
pub mod server;
pub mod terminal;
pub mod world;

use std::time::{Duration, Instant};

/// Long enough for a loaded machine. A test that passes never waits this long.
pub const PATIENCE: Duration = Duration::from_secs(30);

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(
            (began.elapsed() / 10).clamp(Duration::from_millis(2), Duration::from_millis(50)),
        );
    }
}

/// Quotes text for `sh`.
pub fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}
