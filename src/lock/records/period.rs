//! `--once-per`: naming the period that a moment falls in.

use super::once::Id;
use crate::model::duration;
use anyhow::{Context, Result};
use jiff::{SignedDuration, ZonedDateTime};
use std::str::FromStr;
use std::time::Duration;

const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;
/// How far ahead of this host a scheduler's clock may be.
const EARLY_START: SignedDuration = SignedDuration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Period {
    /// A whole number of seconds that divides a day.
    Seconds(i64),
    Week,
    Month,
}

impl FromStr for Period {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(match text.to_ascii_lowercase().as_str() {
            "minute" => Self::Seconds(60),
            "hour" => Self::Seconds(HOUR),
            "day" => Self::Seconds(DAY),
            "week" => Self::Week,
            "month" => Self::Month,
            _ => duration::parse_positive(text)
                .ok()
                .filter(|span| span.subsec_nanos() == 0 && DAY % span.as_secs() as i64 == 0)
                .map(|span| Self::Seconds(span.as_secs() as i64))
                .context("expected minute, hour, day, week, month, or whole seconds that divide a day, such as 15m")?,
        })
    }
}

impl Period {
    /// The period that a start counts for. One just before a period begins is meant for it.
    pub fn of_start(self, now: &ZonedDateTime) -> Id {
        let margin = match self {
            Self::Seconds(length) => EARLY_START.min(SignedDuration::from_secs(length) / 10),
            Self::Week | Self::Month => EARLY_START,
        };
        self.containing(&(now + margin))
    }

    /// These IDs are stored, so their spelling never changes.
    fn containing(self, now: &ZonedDateTime) -> Id {
        Id(match self {
            Self::Month => now.strftime("month %Y-%m").to_string(),
            Self::Week => now.strftime("week %G-W%V").to_string(),
            Self::Seconds(DAY) => now.strftime("day %F").to_string(),
            Self::Seconds(length) => {
                let since_midnight =
                    now.time().duration_since(jiff::civil::Time::midnight()).as_secs();
                let into_period = SignedDuration::from_secs(since_midnight % length);
                let start = if length <= HOUR {
                    // An instant, so that a repeated daylight-saving hour is two hours.
                    (now.timestamp() - into_period).strftime("%FT%TZ")
                } else {
                    // A wall-clock time, so that a change of offset does not split the period.
                    (now.datetime() - into_period).strftime("%FT%T")
                };
                format!("{} from {start}", duration::exact(Duration::from_secs(length as u64)))
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    fn periods_in_day(period: &str, date: &str) -> usize {
        let start: ZonedDateTime = format!("{date}T00:00[America/New_York]").parse().unwrap();
        let minutes = (0..).map(|minute| &start + SignedDuration::from_mins(minute));
        let period: Period = period.parse().unwrap();
        let ids = minutes
            .take_while(|now| now.date() == start.date())
            .map(|now| period.containing(&now).0);
        ids.collect::<BTreeSet<_>>().len()
    }

    #[test]
    fn daylight_saving_changes_the_number_of_hours_but_of_no_longer_period() {
        for (date, hours) in [("2026-03-08", 23), ("2026-06-01", 24), ("2026-11-01", 25)] {
            assert_eq!(periods_in_day("hour", date), hours);
            assert_eq!(periods_in_day("15m", date), hours * 4);
            assert_eq!(periods_in_day("6h", date), 4);
            assert_eq!(periods_in_day("day", date), 1);
        }
    }

    #[test]
    fn a_start_just_before_a_period_counts_for_it() {
        let id = |period: &str, time: &str| {
            let now = format!("2027-01-31T23:59:{time}[UTC]").parse().unwrap();
            period.parse::<Period>().unwrap().of_start(&now).0
        };
        assert_eq!(id("day", "57.9"), "day 2027-01-31");
        assert_eq!(id("day", "58"), "day 2027-02-01");
        assert_eq!(id("week", "59.85"), "week 2027-W05");
        assert_eq!(id("month", "59.85"), "month 2027-02");
        assert_eq!(id("5s", "59.4"), "5s from 2027-01-31T23:59:55Z");
        assert_eq!(id("5s", "59.5"), "5s from 2027-02-01T00:00:00Z");
    }

    #[test]
    fn stored_ids_keep_their_spelling() {
        let now = "2027-01-02T10:47:31.5[Asia/Kolkata]".parse().unwrap();
        let id = |period: &str| period.parse::<Period>().unwrap().containing(&now).0;
        assert_eq!(id("minute"), "1m from 2027-01-02T05:17:00Z");
        assert_eq!(id("HOUR"), "1h from 2027-01-02T04:30:00Z");
        assert_eq!(id("6h"), "6h from 2027-01-02T06:00:00");
        assert_eq!(id("24h"), "day 2027-01-02");
        assert_eq!(id("week"), "week 2026-W53");
        assert_eq!(id("month"), "month 2027-01");
    }
}
