//! The time zone in which `--once-per` periods begin.

use anyhow::{Context, Result};
use jiff::tz::TimeZone;

/// `CRON_TZ`, by which cron starts the job, then `TZ`, then the host's zone.
pub fn time_zone() -> Result<TimeZone> {
    let read = |variable| Some((variable, std::env::var_os(variable)?));
    let cron = read("CRON_TZ").filter(|(_, value)| !value.is_empty());
    let Some((variable, value)) = cron.or_else(|| read("TZ")) else {
        return Ok(TimeZone::system());
    };
    TimeZone::try_system_with_tz_env(Some(value.as_encoded_bytes())).ok().with_context(|| {
        format!(
            "{variable}={} names no time zone that this host knows; use a name such as \
             Europe/Paris (from the tzdata package), or a rule such as CET-1CEST,M3.5.0,M10.5.0/3",
            value.display()
        )
    })
}
