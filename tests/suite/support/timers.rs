//! The servers' failover timers are shortened, with a lease to match, unless
//! `LOCKRUN_TEST_DEFAULT_TIMERS` is set.

use std::time::Duration;

/// A failover with shortened timers fits in half of this.
const SHORT_LEASE: Duration = Duration::from_secs(12);

pub fn are_default() -> bool {
    std::env::var_os("LOCKRUN_TEST_DEFAULT_TIMERS").is_some()
}

/// Server settings or lockrun options that apply only when timers are shortened.
pub fn if_shortened(text: &str) -> &str {
    if are_default() { "" } else { text }
}

/// Options that keep the defaults' proportions.
pub fn options() -> String {
    let seconds = SHORT_LEASE.as_secs();
    if_shortened(&format!("--ttl {seconds} --connect-timeout {}", seconds / 3)).to_owned()
}

/// The lease that `options` gives, where lockrun's default is that many seconds.
pub fn lease(default: u64) -> Duration {
    if are_default() { Duration::from_secs(default) } else { SHORT_LEASE }
}
