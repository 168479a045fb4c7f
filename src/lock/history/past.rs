//! A key's history, as readers see it.

use crate::lock::records::once::Success;
use crate::lock::records::run::{LastSuccess, Run};
use crate::model::Micros;
use crate::model::outcome::Kind;
use crate::sys::Exit;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Succeeded,
    Failed,
    Running,
    /// Its lock has gone, and it never said how it ended.
    Abandoned,
    /// A try that started no job.
    TurnedAway,
}

/// One run or try.
pub struct Past {
    pub state: State,
    pub started: Micros,
    pub seconds: Option<f64>,
    /// As in events, or `running` or `abandoned`.
    pub outcome: String,
    pub exit_code: Option<u8>,
    pub host: String,
    pub user: Option<String>,
    pub program: Option<String>,
    pub label: Option<String>,
    pub id: Option<String>,
}

impl Past {
    /// An entry with no end counts as running, unless its lock `has_gone`.
    pub(super) fn of_run(run: Run, started: Micros, now: Micros, has_gone: bool) -> Self {
        let Run { host, user, program, label, id, end, .. } = run;
        let (state, seconds, outcome, exit_code) = match end {
            Some(end) => {
                let state = if end.is_success() { State::Succeeded } else { State::Failed };
                (state, Some(end.seconds), end.outcome, Some(end.exit_code))
            }
            None if has_gone => (State::Abandoned, None, "abandoned".into(), None),
            None => {
                let so_far = now.since(started).as_millis() as f64 / 1e3;
                (State::Running, Some(so_far), "running".into(), None)
            }
        };
        Self { state, started, seconds, outcome, exit_code, host, user, program, label, id }
    }

    /// A success that no log has. Its end stands in for its start, which nobody recorded.
    pub(super) fn of_success(Success { id, at, host }: Success) -> Self {
        Self {
            state: State::Succeeded,
            started: at,
            seconds: None,
            outcome: finished().into(),
            exit_code: Some(0),
            host,
            user: None,
            program: None,
            label: None,
            id: Some(id),
        }
    }

    /// Whether the job ended by itself.
    pub fn is_finished(&self) -> bool {
        self.outcome == finished()
    }
}

fn finished() -> &'static str {
    Kind::Finished(Exit::SUCCESS).row().0
}

/// When and where a key's last success ended.
pub struct Succeeded {
    pub at: Micros,
    pub host: String,
    pub id: Option<String>,
}

impl From<&Success> for Succeeded {
    fn from(success: &Success) -> Self {
        Self { at: success.at, host: success.host.clone(), id: Some(success.id.clone()) }
    }
}

impl From<&LastSuccess> for Succeeded {
    fn from(last: &LastSuccess) -> Self {
        Self { at: last.ended, host: last.run.host.clone(), id: last.run.id.clone() }
    }
}

pub struct Timeline {
    /// The store's time when it was read.
    pub now: Micros,
    /// Runs and tries, newest first.
    pub entries: Vec<Past>,
    pub last_success: Option<Succeeded>,
}

impl Timeline {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.last_success.is_none()
    }

    /// The entries that started a job.
    pub fn runs(&self) -> impl Iterator<Item = &Past> {
        self.entries.iter().filter(|past| past.state != State::TurnedAway)
    }

    pub fn keep_since(&mut self, span: Option<Duration>) {
        self.entries.retain(|past| span.is_none_or(|span| self.now.since(past.started) <= span));
    }
}
