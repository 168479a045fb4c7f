//! `--once` on local files, where the record of a success may be another user's work.

use super::once::{Once, Success};
use crate::model::{Error, Key, Result};
use crate::store::Address;
use serde::Deserialize;

#[derive(Deserialize)]
struct Claimed {
    successes: Vec<Success>,
}

/// Fails if only another user's word says that `once` has succeeded. To run the job could run it
/// twice, and to skip it would let any user suppress it.
pub fn refuse_their_success(address: &Address, once: &Once, keys: &[Key]) -> Result<()> {
    let Address::File(location) = address else { return Ok(()) };
    let mut claim = None;
    for key in keys {
        claim = location.successes_of_other_users(key)?.into_iter().find(|record| {
            serde_json::from_str::<Claimed>(&record.text)
                .is_ok_and(|claimed| claimed.successes.iter().any(|success| success.id == once.0))
        });
        if claim.is_none() {
            break;
        }
    }
    claim.map_or(Ok(()), |record| {
        Err(Error::refused(format!(
            "user {} has recorded a success for \"{}\", and another user's record cannot be \
             trusted; to run anyway, leave out --once or --once-per, or remove {}",
            record.user,
            once.0,
            record.path.display()
        )))
    })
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
