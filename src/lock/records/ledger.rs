//! One run's dealings with its records, as ops that are sent with its take and its release.
//!
//! The order is `ops_for_take` and `read_replies`, then `admit`, then `ops_for_release` and `read_release_replies`. Each step may be
//! repeated after a lost reply, and still counts the run once.

use super::format::{decode, encode, text_of};
use super::history_writer::HistoryWriter;
use super::known::Known;
use super::once::{Attempts, Latest, Success, Successes, Tally};
use super::other_users;
use super::rate::Recent;
use super::wanted::{Once, SkipIf, Wanted};
use crate::model::outcome::Kind;
use crate::model::{HolderInfo, Key, Micros, Result};
use crate::store::{Action, Address, Condition, Op, Recording, Reply};
use crate::sys::clock::Moment;
use std::collections::BTreeMap;
use std::time::Duration;

pub enum Decision {
    Start,
    Skip(Success),
    Exhausted(Tally),
    /// How long it is until the rate has room.
    Delay(Duration),
}

/// How far a run got.
#[derive(Clone, Copy, PartialEq)]
pub enum Progress {
    NotStarted,
    /// Its command could not be executed. That is a run in the history, but it uses no attempt.
    FailedToStart,
    Started,
    Succeeded,
}

pub struct Ledger<'a> {
    wanted: &'a Wanted,
    keys: &'a [Key],
    info: &'a HolderInfo,
    address: &'a Address,
    history: Option<HistoryWriter<'a>>,
    /// Tells this run from others, also from an earlier one of the same lockrun.
    run: String,
    known: Known,
    /// The times that we have tried to add to the rate's records.
    rate_stamps: Vec<Micros>,
    /// When the lock was granted, by the store's clock and by ours.
    granted: Option<(Micros, Moment)>,
    /// The ops of `announcement` have been applied.
    is_announced: bool,
}

impl<'a> Ledger<'a> {
    pub fn new(
        wanted: &'a Wanted,
        keys: &'a [Key],
        info: &'a HolderInfo,
        address: &'a Address,
    ) -> Self {
        let run = crate::sys::random::short_id();
        Self {
            wanted,
            keys,
            info,
            address,
            history: HistoryWriter::new(wanted, keys, info, &run),
            run,
            known: Known::default(),
            rate_stamps: Vec::new(),
            granted: None,
            is_announced: false,
        }
    }

    /// The ops for the take. With several keys, one may be granted long before the rest, so the
    /// start is announced afterwards.
    pub fn ops_for_take(&self) -> Vec<Op> {
        let mut ops = self.reads();
        if self.keys.len() == 1 {
            ops.extend(self.announcement(None));
        }
        ops
    }

    /// Takes in the replies to `ops`, which were applied under a lock granted at `fence`. False if
    /// one of them found a record changed.
    pub fn read_replies(
        &mut self,
        fence: Micros,
        ops: &[Op],
        replies: Vec<Result<Reply>>,
    ) -> Result<bool> {
        if self.granted.is_none_or(|(earlier, _)| earlier != fence) {
            self.granted = Some((fence, Moment::now()));
            self.drop_undos();
        }
        self.is_announced |= ops.iter().any(|op| HistoryWriter::owns(op) || is_reset(op));
        let (mut all_applied, mut failure) = (true, None);
        for (op, reply) in ops.iter().zip(replies) {
            match self.read_reply(op, reply) {
                Ok(applied) => all_applied &= applied,
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        failure.map_or(Ok(all_applied), Err)
    }

    /// For a take that found a record unwritable, as on a full disk. A job that would be skipped
    /// anyway needs no write.
    pub async fn skip_without_writing(&mut self, store: &mut dyn Recording) -> Option<Success> {
        let kind = match self.wanted.once.as_ref()?.skip_if {
            SkipIf::EverSucceeded => Successes::KIND,
            SkipIf::LatestSucceeded => Latest::KIND,
        };
        self.apply(store, &self.each_key(kind, Action::Read)).await.ok()?;
        match self.decide(self.now(), &mut Vec::new()) {
            Ok(Decision::Skip(success)) => Some(success),
            _ => None,
        }
    }

    /// Decides whether the job may start, and if so counts the start durably.
    pub async fn admit(&mut self, store: &mut dyn Recording) -> Result<Decision> {
        let Some((fence, _)) = self.granted else { return Ok(Decision::Start) };
        let mut now = fence;
        if !self.is_announced {
            let ops = self.announcement(Some(fence));
            self.apply(store, &ops).await?;
        }
        loop {
            let mut ops = Vec::new();
            let decision = self.decide(now, &mut ops)?;
            if !matches!(decision, Decision::Start) || ops.is_empty() {
                return Ok(decision);
            }
            self.rate_stamps.push(now);
            match self.apply(store, &ops).await? {
                (true, _) => return Ok(decision),
                (false, time) => now = time,
            }
        }
    }

    /// Reads the records again, after a release has found one changed.
    pub async fn refresh(&mut self, store: &mut dyn Recording) -> Result<()> {
        let mut ops = self.reads();
        ops.extend(self.wanted.once.iter().flat_map(|_| self.each_key(Latest::KIND, Action::Read)));
        self.apply(store, &ops).await.map(drop)
    }

    /// The ops for the release. `outcome` is `None` for a run that is only going back to wait.
    pub fn ops_for_release(&self, outcome: Option<Kind>, progress: Progress) -> Result<Vec<Op>> {
        let mut ops = Vec::new();
        if matches!(progress, Progress::NotStarted | Progress::FailedToStart) {
            ops.extend(self.known.undoing());
        }
        if let (Some(once), Progress::Succeeded) = (&self.wanted.once, progress) {
            for key in self.keys {
                ops.extend(self.success(once, key)?);
            }
        }
        ops.extend(self.history(outcome, progress));
        Ok(ops)
    }

    /// The ops that put the run's end into the history.
    pub fn history(&self, outcome: Option<Kind>, progress: Progress) -> Vec<Op> {
        let Some(history) = &self.history else { return Vec::new() };
        match (self.granted, outcome) {
            (Some((started, at)), Some(kind)) if progress != Progress::NotStarted => {
                history.ended(started, at.elapsed(), kind, progress == Progress::Succeeded)
            }
            (granted, _) => {
                let withdrawal = granted.into_iter().flat_map(|(at, _)| history.not_started(at));
                withdrawal
                    .chain(outcome.into_iter().flat_map(|it| history.turned_away(it)))
                    .collect()
            }
        }
    }

    /// Takes in the replies to `ops_for_release`, and fails if a record could not be written.
    pub fn read_release_replies(&mut self, ops: &[Op], replies: Vec<Result<Reply>>) -> Result<()> {
        ops.iter().zip(replies).try_for_each(|(op, reply)| self.read_reply(op, reply).map(drop))?;
        self.drop_undos();
        self.rate_stamps.clear();
        Ok(())
    }

    /// For when another run may have had the lock, and relied on what we wrote. What stays can
    /// make a job run again or use up an attempt, but never skips one.
    pub fn drop_undos(&mut self) {
        self.known.drop_undos();
    }

    /// The lock has been given up with no job started, so the next take starts afresh.
    pub fn start_over(&mut self) {
        (self.granted, self.is_announced) = (None, false);
    }

    /// The one warning that a run gives about its history.
    pub fn history_warning(&self) -> Option<String> {
        self.history.as_ref()?.warning()
    }

    pub fn set_inner_locks(&mut self, inner_locks: &BTreeMap<Key, Key>) {
        self.history.iter_mut().for_each(|history| history.inner_locks = inner_locks.clone());
    }

    pub fn skip_warning(&self) -> Option<String> {
        other_users::warning_about_skip(self.address)
    }

    async fn apply(&mut self, store: &mut dyn Recording, ops: &[Op]) -> Result<(bool, Micros)> {
        let (fence, _) = self.granted.unwrap_or_default();
        if ops.is_empty() {
            return Ok((true, fence));
        }
        let applied = store.apply(ops).await?;
        Ok((self.read_replies(fence, ops, applied.replies)?, applied.now))
    }

    fn read_reply(&mut self, op: &Op, reply: Result<Reply>) -> Result<bool> {
        if let (true, Some(history)) = (HistoryWriter::owns(op), &mut self.history) {
            history.note_failure(reply.err());
            return Ok(true);
        }
        let found = text_of(reply)?;
        let applied = self.known.learn(op, found.clone());
        // What the announcement replaced must have been readable, or it is put back.
        if let (true, Some(found)) = (is_reset(op), &found) {
            decode::<Latest>(&op.key, &op.kind, found)?;
        }
        Ok(applied || is_reset(op))
    }

    fn reads(&self) -> Vec<Op> {
        let once = self.wanted.once.as_ref().filter(|once| once.skip_if == SkipIf::EverSucceeded);
        let kinds = [
            once.map(|_| Successes::KIND.to_owned()),
            once.and_then(|once| once.attempts).map(|_| Attempts::KIND.to_owned()),
            self.wanted.rate.map(|rate| rate.kind()),
        ];
        kinds.iter().flatten().flat_map(|kind| self.each_key(kind, Action::ReadForChange)).collect()
    }

    /// Says that this run is starting, so that this is known even if its host dies.
    fn announcement(&self, at: Option<Micros>) -> Vec<Op> {
        let mut ops = Vec::new();
        if let Some(Once { id, .. }) = &self.wanted.once {
            let fresh = Some(encode(&Latest::new(id)));
            ops.extend(self.each_key(Latest::KIND, Action::ReadForChange));
            ops.extend(self.each_key(
                Latest::KIND,
                Action::write(Condition::LacksPrefix(Latest::prefix(id)), fresh),
            ));
        }
        ops.extend(self.history.iter().flat_map(|history| history.starting(at)));
        ops
    }

    /// Adds to `ops` what must be written before a start.
    fn decide(&self, now: Micros, ops: &mut Vec<Op>) -> Result<Decision> {
        if let Some(once) = &self.wanted.once {
            // First, because our own record may be another user's file, as under sudo.
            other_users::refuse_their_word(self.address, once, self.keys)?;
            let successes = self.keys.iter().map(|key| self.earlier_success(once, key));
            let successes: Option<Vec<_>> = successes.collect::<Result<_>>()?;
            if let Some(success) = successes.and_then(|mut all| all.pop()) {
                return Ok(Decision::Skip(success));
            }
            for key in self.keys {
                if let Some(tally) = self.count_attempt(once, key, ops)? {
                    return Ok(Decision::Exhausted(tally));
                }
            }
        }
        let Some(rate) = self.wanted.rate else { return Ok(Decision::Start) };
        for key in self.keys {
            let mut recent: Recent = self.known.get_or_default(key, &rate.kind())?;
            if !self.rate_stamps.iter().any(|stamp| recent.starts.contains(stamp)) {
                if let Some(delay) = rate.admit(&mut recent.starts, now) {
                    return Ok(Decision::Delay(delay));
                }
                ops.push(self.known.change(key, &rate.kind(), Some(&recent), Some(rate.span)));
            }
        }
        Ok(Decision::Start)
    }

    fn earlier_success(&self, once: &Once, key: &Key) -> Result<Option<Success>> {
        Ok(match once.skip_if {
            SkipIf::EverSucceeded => {
                self.known.get_or_default::<Successes>(key, Successes::KIND)?.find(&once.id)
            }
            SkipIf::LatestSucceeded => match self.latest_about(once, key)?.success {
                Some(ours) if other_users::have_started_since(self.address, key, ours.at)? => None,
                success => success,
            },
        })
    }

    /// Returns the tally if it has no room for this run.
    fn count_attempt(&self, once: &Once, key: &Key, ops: &mut Vec<Op>) -> Result<Option<Tally>> {
        let Some(limit) = once.attempts else { return Ok(None) };
        let count = |tally: &mut Tally| {
            if tally.run != self.run && tally.attempts < limit {
                (tally.attempts, tally.run) = (tally.attempts + 1, self.run.clone());
            }
            Some(tally.clone()).filter(|tally| tally.run != self.run)
        };
        let (full, change) = if once.skip_if == SkipIf::EverSucceeded {
            let mut attempts: Attempts = self.known.get_or_default(key, Attempts::KIND)?;
            (
                count(attempts.of(&once.id)),
                self.known.change(key, Attempts::KIND, Some(&attempts), None),
            )
        } else {
            let mut latest = self.latest_about(once, key)?;
            (count(&mut latest.tally), self.known.change(key, Latest::KIND, Some(&latest), None))
        };
        ops.push(change);
        Ok(full)
    }

    fn success(&self, once: &Once, key: &Key) -> Result<Vec<Op>> {
        let success =
            Success { id: once.id.0.clone(), at: self.now(), host: self.info.host.clone() };
        let mut ops = Vec::new();
        if once.skip_if == SkipIf::EverSucceeded {
            let mut successes: Successes = self.known.get_or_default(key, Successes::KIND)?;
            successes.add(success.clone());
            ops.push(self.known.change(key, Successes::KIND, Some(&successes), None));
        }
        let mut latest: Latest = self.known.get_or_default(key, Latest::KIND)?;
        // A call that is nested in our job may have started with another ID since.
        if latest.tally.id == once.id.0 {
            latest.success = Some(success);
            ops.push(self.known.change(key, Latest::KIND, Some(&latest), None));
        }
        Ok(ops)
    }

    /// Since our announcement, a shared holder or a successor may have started with another ID.
    fn latest_about(&self, once: &Once, key: &Key) -> Result<Latest> {
        let latest: Latest = self.known.get_or_default(key, Latest::KIND)?;
        Ok(if latest.tally.id == once.id.0 { latest } else { Latest::new(&once.id) })
    }

    fn each_key(&self, kind: &str, action: Action) -> Vec<Op> {
        self.keys.iter().map(|key| Op::new(key, kind, action.clone())).collect()
    }

    /// The store's time.
    fn now(&self) -> Micros {
        self.granted.map_or_else(Micros::local_now, |(fence, at)| fence + at.elapsed())
    }
}

/// Whether the op makes our ID the key's latest.
fn is_reset(op: &Op) -> bool {
    matches!(op.action, Action::Write { condition: Condition::LacksPrefix(_), .. })
}
