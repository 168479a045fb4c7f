//! `--once` on local files, where the record of a success may be another user's work.

use super::once::{Id, Successes};
use crate::model::{Error, Key, Result};
use crate::store::Address;

/// Fails if only another user's word says that `id` has succeeded. To run the job could run it
/// twice, and to skip it would let any user suppress it.
pub fn refuse_their_success(address: &Address, id: &Id, keys: &[Key]) -> Result<()> {
    let Address::File(location) = address else { return Ok(()) };
    let mut claim = None;
    for key in keys {
        claim = location.successes_of_other_users(key)?.into_iter().find(|record| {
            serde_json::from_str::<Successes>(&record.text)
                .is_ok_and(|claimed| claimed.find(id).is_some())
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
            id.0,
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
