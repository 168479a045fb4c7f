//! Dropping records so that a job may run again. The caller holds the key.

use super::read::{Depth, all_kinds, reading};
use super::stored::LOG_KINDS;
use crate::lock::records::format::{decode, encode, text_of};
use crate::lock::records::known::Known;
use crate::lock::records::once::{Attempts, Id, Latest, Successes};
use crate::lock::records::run::{LastSuccess, MOST_RUNS, RUNS, Run};
use crate::model::{Error, Key, Result};
use crate::net::{persist, within};
use crate::store::{Action, Condition, Entry, Op, Recording, Reply};
use std::collections::BTreeSet;
use std::time::Duration;

/// What was dropped about one ID.
pub struct Forgotten {
    pub id: Id,
    pub had_success: bool,
    pub attempts: u32,
}

#[derive(Default)]
pub struct Cleared {
    pub kinds: Vec<String>,
    /// Why there may be history or rates that the caller is not allowed to see.
    pub hidden: Option<Error>,
}

/// Drops the success and the attempts of `id`, or of the latest ID. `None` if the key has no ID.
pub async fn one_id(
    store: &mut dyn Recording,
    key: &Key,
    id: Option<Id>,
    limit: Duration,
) -> Result<Option<Forgotten>> {
    let records = read(store, key, limit).await?;
    let mut successes: Successes = records.get_or_default(key, Successes::KIND)?;
    let mut attempts: Attempts = records.get_or_default(key, Attempts::KIND)?;
    let latest: Option<Latest> = records.get(key, Latest::KIND)?;
    let last: Option<LastSuccess> = records.get(key, LastSuccess::KIND)?;
    let newest = newest_id(latest.as_ref(), &successes);
    let Some(id) = id.or(newest.clone()) else { return Ok(None) };

    let (mut had_success, mut count, mut ops) = (false, 0, Vec::new());
    if successes.successes.extract_if(.., |success| success.id == id.0).count() > 0 {
        had_success = true;
        ops.push(records.change(key, Successes::KIND, Some(&successes), None));
    }
    let remaining = within(limit, forget_in_log(store, key, &id)).await?;
    if last.is_some_and(|last| last.run.id.as_ref() == Some(&id.0)) {
        had_success = true;
        ops.push(records.change(key, LastSuccess::KIND, remaining.as_ref(), None));
    }
    if let Some(at) = attempts.tallies.iter().position(|tally| tally.id == id.0) {
        count += attempts.tallies.remove(at).attempts;
        ops.push(records.change(key, Attempts::KIND, Some(&attempts), None));
    }
    let latest = latest.filter(|latest| latest.tally.id == id.0);
    if let Some(latest) = &latest {
        had_success |= latest.success.is_some();
        count = count.saturating_add(latest.tally.attempts);
    }
    // The ID stays the latest, or else a second `forget` would go on to the one before it.
    if latest.is_some() || newest.as_ref() == Some(&id) {
        ops.insert(0, records.change(key, Latest::KIND, Some(&Latest::new(&id)), None));
    }
    write(store, &ops, limit).await?;
    Ok(Some(Forgotten { id, had_success, attempts: count }))
}

/// Marks the logged successes of `id` as forgotten, and returns the newest success that is not.
/// A log that cannot be read or written must not keep the job from running again.
async fn forget_in_log(
    store: &mut dyn Recording,
    key: &Key,
    id: &Id,
) -> Result<Option<LastSuccess>> {
    let mut applied = store.apply(&[reading(key, RUNS, Depth::ALL)]).await?;
    let Some(Ok(Reply::Entries(entries))) = applied.replies.pop() else { return Ok(None) };
    let (mut remaining, mut marks) = (None, Vec::new());
    for Entry { at, id: entry, text } in entries {
        let Ok(run) = decode::<Run>(key, RUNS, &text) else { continue };
        let Some(end) = run.end.as_ref().filter(|end| end.is_success() && !run.is_forgotten) else {
            continue;
        };
        if run.id.as_ref() == Some(&id.0) {
            let keep = Duration::from_secs(run.keep_seconds);
            let text = Some(encode(&Run { is_forgotten: true, ..run }));
            let mark = Action::Log { at: Some(at), id: entry, text, keep, most: MOST_RUNS };
            marks.push(Op::new(key, RUNS, mark));
        } else {
            let ended = at + Duration::try_from_secs_f64(end.seconds).unwrap_or_default();
            remaining.get_or_insert(LastSuccess { started: at, ended, run });
        }
    }
    if !marks.is_empty() {
        store.apply(&marks).await?;
    }
    Ok(remaining)
}

/// Version 0.1 writes no `latest` record, so a success of its own may be the newer.
fn newest_id(latest: Option<&Latest>, successes: &Successes) -> Option<Id> {
    let last = successes.successes.last();
    let is_overtaken = |latest: &Latest| {
        latest.success.as_ref().zip(last).is_some_and(|(ours, theirs)| theirs.at > ours.at)
    };
    let latest = latest.filter(|latest| !is_overtaken(latest)).map(|latest| &latest.tally.id);
    latest.or(last.map(|success| &success.id)).cloned().map(Id)
}

/// Drops every record and log of the key. It parses none, so it also clears damaged ones.
pub async fn everything(store: &mut dyn Recording, key: &Key, limit: Duration) -> Result<Cleared> {
    let mut cleared = Cleared::default();
    let mut kinds: BTreeSet<_> = all_kinds().chain([Attempts::KIND]).map(String::from).collect();
    match within(limit, store.list(Some(key))).await {
        Ok(listed) => kinds.extend(listed.into_iter().map(|(_, kind)| kind)),
        Err(error) if error.lacks_grant => cleared.hidden = Some(error),
        Err(error) => return Err(error),
    }
    let reads: Vec<_> = kinds.iter().map(|kind| reading(key, kind, Depth(1))).collect();
    let mut ops = Vec::new();
    for (kind, reply) in kinds.into_iter().zip(within(limit, store.apply(&reads)).await?.replies) {
        let is_log = LOG_KINDS.contains(&kind.as_str());
        match reply {
            Ok(Reply::Record(None)) => {}
            Ok(Reply::Entries(entries)) if entries.is_empty() => {}
            Err(error) if error.lacks_grant && is_log => cleared.hidden = Some(error),
            _ => {
                let action =
                    if is_log { Action::ClearLog } else { Action::write(Condition::Always, None) };
                ops.push(Op::new(key, &kind, action));
                cleared.kinds.push(kind);
            }
        }
    }
    write(store, &ops, limit).await.map(|()| cleared)
}

/// Reads the records that can name an ID.
async fn read(store: &mut dyn Recording, key: &Key, limit: Duration) -> Result<Known> {
    let kinds = [Successes::KIND, Attempts::KIND, Latest::KIND, LastSuccess::KIND];
    let (reads, mut known) = (kinds.map(|kind| reading(key, kind, Depth(1))), Known::default());
    for (op, reply) in reads.iter().zip(within(limit, store.apply(&reads)).await?.replies) {
        known.learn(op, text_of(reply)?);
    }
    Ok(known)
}

async fn write(store: &mut dyn Recording, ops: &[Op], limit: Duration) -> Result<()> {
    if ops.is_empty() {
        return Ok(());
    }
    let applied = persist(limit, async || store.apply(ops).await).await?;
    for (op, reply) in ops.iter().zip(applied.replies) {
        if op.conflicts_with(&reply) {
            let Op { key, kind, .. } = op;
            return Err(Error::refused(format!("the {kind} record of {key} changed; try again")));
        }
        reply?;
    }
    Ok(())
}
