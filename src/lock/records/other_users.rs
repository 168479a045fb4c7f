//! Runs with an ID on local files, where a record may be another user's work.

use super::once::{Attempts, Latest, Successes, Tally};
use super::wanted::{Once, SkipIf};
use crate::model::{Error, Key, Micros, Result};
use crate::store::{Address, UntrustedRecord};
use serde::de::DeserializeOwned;

/// Fails if only another user's word is against starting the job. To run it could run it twice,
/// and to skip it would let any user suppress it.
pub fn refuse_their_word(address: &Address, once: &Once, keys: &[Key]) -> Result<()> {
    let (id, mut successes, mut attempt) = (&once.id, Vec::new(), None);
    let is_counted = |tally: &Tally| tally.id == id.0 && tally.attempts > 0;
    for key in keys {
        successes.push(match once.skip_if {
            SkipIf::EverSucceeded => {
                find(address, key, Successes::KIND, |it: Successes, _| it.find(id).is_some())?
            }
            SkipIf::LatestSucceeded => find(address, key, Latest::KIND, |it: Latest, _| {
                it.tally.id == id.0 && it.success.is_some()
            })?,
        });
        attempt = attempt.or(match once.skip_if {
            _ if once.attempts.is_none() => None,
            SkipIf::EverSucceeded => find(address, key, Attempts::KIND, |it: Attempts, _| {
                it.tallies.iter().any(is_counted)
            })?,
            SkipIf::LatestSucceeded => {
                find(address, key, Latest::KIND, |it: Latest, _| is_counted(&it.tally))?
            }
        });
    }
    // As with our own records, a skip needs a success on every key.
    let success = successes.into_iter().collect::<Option<Vec<_>>>().and_then(|mut all| all.pop());
    let claim = success.map(|it| (it, "a success")).or(attempt.map(|it| (it, "an attempt")));
    claim.map_or(Ok(()), |(UntrustedRecord { user, path, .. }, what)| {
        Err(Error::refused(format!(
            "user {user} has recorded {what} for \"{}\", and another user's record cannot be \
             trusted; to run anyway, leave out --once, --once-per or --if-changed, or remove {}",
            id.0,
            path.display()
        )))
    })
}

/// Whether another user says that they have started the key since, so that our own latest start
/// may not be the key's.
pub fn have_started_since(address: &Address, key: &Key, time: Micros) -> Result<bool> {
    Ok(find(address, key, Latest::KIND, |_: Latest, changed| changed > time)?.is_some())
}

/// `is_wanted` is given a record's content, and when that was written.
fn find<T: DeserializeOwned>(
    address: &Address,
    key: &Key,
    kind: &str,
    is_wanted: impl Fn(T, Micros) -> bool,
) -> Result<Option<UntrustedRecord>> {
    let Address::File(location) = address else { return Ok(None) };
    Ok(location.records_of_other_users(key, kind)?.into_iter().find(|record| {
        serde_json::from_str(&record.text).is_ok_and(|content| is_wanted(content, record.changed))
    }))
}

/// What to say even under -q, when a job is skipped on a record that anyone could have forged.
pub fn warning_about_skip(address: &Address) -> Option<String> {
    matches!(address, Address::File(location) if location.anyone_can_write_records()).then(|| {
        format!(
            "any user could have written the record that skips this job; use a directory that \
             only a group can write, not {address}"
        )
    })
}
