//! Durations as users type and read them.

use anyhow::{Result, anyhow, ensure};
use std::time::Duration;

const LONGEST: Duration = Duration::from_secs(3650 * 86_400);

/// Reads humantime's forms (`90s`, `1h 30m`) and bare seconds (`5`, `0.5`).
pub fn parse(text: &str) -> Result<Duration> {
    let text = text.trim();
    let duration = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    }
    .ok_or_else(|| anyhow!("expected a duration such as 90s, \"1h 30m\" or 0.5"))?;
    ensure!(duration <= LONGEST, "the longest duration is 3650 days");
    Ok(duration)
}

pub fn parse_positive(text: &str) -> Result<Duration> {
    let duration = parse(text)?;
    ensure!(!duration.is_zero(), "the duration must be above zero");
    Ok(duration)
}

pub fn exact(duration: Duration) -> String {
    humantime::format_duration(duration).to_string()
}

/// As leases are usually given: 90s, not 1m 30s.
pub fn seconds(duration: Duration) -> String {
    format!("{}s", duration.as_secs_f64())
}

/// A measured span, to the second.
pub fn rough(duration: Duration) -> String {
    exact(Duration::from_secs(duration.as_secs()))
}
