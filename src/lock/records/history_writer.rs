//! The ops that keep one run in its keys' history. Their failure changes nothing else.

use super::format::encode;
use super::run::{End, LastSuccess, MOST_RUNS, MOST_TRIES, RUNS, Run, TRIES};
use super::wanted::{History, SkipIf, Wanted};
use crate::model::outcome::Kind;
use crate::model::{Error, HolderInfo, Key, Micros};
use crate::store::{Action, Condition, Op};
use std::collections::BTreeMap;
use std::time::Duration;

pub struct HistoryWriter<'a> {
    history: History,
    keys: &'a [Key],
    /// The entry's ID.
    id: String,
    run: Run,
    /// For each key that is held through another lock, that lock.
    pub inner_locks: BTreeMap<Key, Key>,
    failure: Option<Error>,
}

impl<'a> HistoryWriter<'a> {
    pub fn new(wanted: &Wanted, keys: &'a [Key], info: &HolderInfo, id: &str) -> Option<Self> {
        // The next start overwrites the only other trace of an `--if-changed` success.
        let last_success_only = (wanted.once.as_ref())
            .filter(|once| once.skip_if == SkipIf::LatestSucceeded)
            .map(|_| History { keep: Duration::ZERO, is_default: true });
        let history = wanted.history.or(last_success_only)?;
        let run = Run {
            token: info.token.clone(),
            inner_lock: None,
            host: info.host.clone(),
            user: info.user_name(),
            program: info.program.clone(),
            label: info.label.clone(),
            id: wanted.once.as_ref().map(|once| once.id.0.clone()),
            keep_seconds: history.keep.as_secs_f64().ceil() as u64,
            end: None,
            is_forgotten: false,
        };
        Some(Self {
            history,
            keys,
            id: id.into(),
            run,
            inner_locks: BTreeMap::new(),
            failure: None,
        })
    }

    pub fn owns(op: &Op) -> bool {
        [RUNS, TRIES, LastSuccess::KIND].contains(&op.kind.as_str())
    }

    /// With no time, the store uses the fence.
    pub fn starting(&self, at: Option<Micros>) -> Vec<Op> {
        self.log(RUNS, at, |key| Some(self.entry(key, None)))
    }

    /// Takes back `starting`.
    pub fn not_started(&self, at: Micros) -> Vec<Op> {
        self.log(RUNS, Some(at), |_| None)
    }

    /// A skipped run is not kept: the run that it was skipped for is.
    pub fn turned_away(&self, kind: Kind) -> Vec<Op> {
        if !kind.is_routine() || kind == Kind::Skipped {
            return Vec::new();
        }
        self.log(TRIES, None, |key| Some(self.entry(key, Some(end(kind, Duration::ZERO)))))
    }

    pub fn ended(
        &self,
        started: Micros,
        took: Duration,
        kind: Kind,
        has_succeeded: bool,
    ) -> Vec<Op> {
        let mut end = end(kind, took);
        // It exited 0, but only because it was told to end.
        if kind.is_success() && !has_succeeded {
            end.outcome = Kind::Interrupted(0).row().0.into();
        }
        let entry = |key: &Key| self.entry(key, Some(end.clone()));
        let mut ops = self.log(RUNS, Some(started), |key| Some(entry(key)));
        ops.extend(self.keys.iter().filter(|_| has_succeeded).map(|key| {
            let text =
                Some(encode(&LastSuccess { started, ended: started + took, run: entry(key) }));
            Op::new(key, LastSuccess::KIND, Action::write(Condition::Always, text))
        }));
        ops
    }

    pub fn note_failure(&mut self, error: Option<Error>) {
        self.failure = self.failure.take().or(error);
    }

    pub fn warning(&self) -> Option<String> {
        let error = self
            .failure
            .as_ref()
            .filter(|error| !(self.history.is_default && error.lacks_grant))?;
        Some(format!("this run could not be added to the history: {error}"))
    }

    fn entry(&self, key: &Key, end: Option<End>) -> Run {
        Run { inner_lock: self.inner_locks.get(key).map(Key::to_string), end, ..self.run.clone() }
    }

    fn log(&self, kind: &str, at: Option<Micros>, entry: impl Fn(&Key) -> Option<Run>) -> Vec<Op> {
        let (keep, most) = (self.history.keep, if kind == RUNS { MOST_RUNS } else { MOST_TRIES });
        let log = |key| {
            let text = entry(key).map(|run| encode(&run));
            Op::new(key, kind, Action::Log { at, id: self.id.clone(), text, keep, most })
        };
        self.keys.iter().filter(|_| !keep.is_zero()).map(log).collect()
    }
}

fn end(kind: Kind, took: Duration) -> End {
    let (outcome, exit) = kind.row();
    End { seconds: took.as_millis() as f64 / 1e3, outcome: outcome.into(), exit_code: exit.code() }
}
