//! Reading holders and waiters out of `pg_locks`.

use super::ids::{Block, LockId};
use super::label::Label;
use super::session::Answer;
use super::sql::{self, NOW};
use crate::model::{Holder, HolderInfo, Key, LockState, Micros, Mode};
use std::collections::{BTreeMap, HashMap};

/// Answers with the locks, and then with the sessions.
pub fn query(key: Option<&Key>) -> String {
    let wanted = key.map(LockId::of).map_or("true".into(), |id| {
        format!("({} OR classid = '{}')", id.condition(), Block::of(id).class)
    });
    format!(
        "SELECT pid AS answer, mode, granted, classid, objid, objsubid FROM {}; \
         SELECT pid AS answer, 'session', application_name, split_part(query, ' */', 1), {NOW} \
         FROM pg_stat_get_activity(NULL) WHERE datid IS NOT NULL",
        sql::locks(&wanted)
    )
}

struct Grant {
    pid: Option<i32>,
    shared: bool,
    granted: bool,
}

#[derive(Default)]
pub struct Snapshot {
    locks: BTreeMap<LockId, Vec<Grant>>,
    labels: HashMap<i32, Label>,
    now: Micros,
    /// A session was between two transactions, when its label is off.
    pub is_blurred: bool,
}

impl Snapshot {
    pub fn new(answers: &[Answer]) -> Self {
        let mut snapshot = Self::default();
        for answer in answers {
            let pid = answer.number(0);
            if let (Some(high), Some(low), Some(form)) =
                (answer.number(3), answer.number(4), answer.number(5))
            {
                let grant = Grant {
                    pid,
                    shared: answer.text(1) == Some("ShareLock"),
                    granted: answer.is_true(2),
                };
                snapshot
                    .locks
                    .entry(LockId::from_columns(high, low, form))
                    .or_default()
                    .push(grant);
            } else if let (Some(pid), Some(name)) = (pid, answer.text(2)) {
                snapshot.now = answer.time(4);
                snapshot.labels.extend(
                    Label::read(name, answer.text(3).unwrap_or("")).map(|label| (pid, label)),
                );
                snapshot.is_blurred |= name == "lockrun"
                    && snapshot.locks.values().flatten().any(|grant| grant.pid == Some(pid));
            }
        }
        snapshot
    }

    pub fn state(&self, key: Key, id: LockId) -> LockState {
        let block = Block::of(id);
        let slots =
            LockId::Pair(block.class, block.first_slot())..LockId::Pair(block.class, block.front());
        let holder = |grant: &Grant| match self.label(grant) {
            Some(label) => {
                let in_slot = self
                    .locks
                    .range(slots.clone())
                    .flat_map(|(_, grants)| grants)
                    .any(|slot| slot.pid == grant.pid);
                let mode = if in_slot {
                    Mode::Slots(0)
                } else if grant.shared {
                    Mode::Shared
                } else {
                    Mode::Exclusive
                };
                Holder::lockrun(
                    HolderInfo { mode, ..label.owner.clone() },
                    label.since.unwrap_or(self.now),
                    self.now,
                )
            }
            None => Holder::Foreign {
                detail: grant
                    .pid
                    .map_or("a prepared transaction".into(), |pid| format!("server process {pid}")),
                pid: None,
            },
        };
        let holders = self.grants(id).filter(|grant| grant.granted).map(holder).collect();
        let others =
            self.grants(id).filter(|grant| !grant.granted && self.label(grant).is_none()).count();
        LockState {
            key,
            holders,
            waiters: self.grants(block.line()).filter(|grant| grant.shared).count() + others,
        }
    }

    /// The locks that lockrun holds or waits for. Other software's own locks are not our business.
    pub fn states(&self) -> Vec<LockState> {
        let mut keys: BTreeMap<_, _> =
            self.labels.values().flat_map(Label::keys).map(|(id, key)| (id, key.clone())).collect();
        let named = || self.locks.iter().filter(|(id, _)| matches!(id, LockId::Big(_)));
        let mut lock_counts: HashMap<_, usize> = HashMap::new();
        named()
            .flat_map(|(_, grants)| grants)
            .for_each(|grant| *lock_counts.entry(grant.pid).or_default() += 1);
        for (&id, grants) in named() {
            if let Some((grant, label)) =
                grants.iter().find_map(|grant| Some((grant, self.label(grant)?)))
            {
                keys.entry(id).or_insert_with(|| label.stand_in(id, lock_counts[&grant.pid] == 1));
            }
        }
        keys.into_iter().map(|(id, key)| self.state(key, id)).filter(LockState::is_in_use).collect()
    }

    fn grants(&self, id: LockId) -> impl Iterator<Item = &Grant> {
        self.locks.get(&id).into_iter().flatten()
    }

    fn label(&self, grant: &Grant) -> Option<&Label> {
        self.labels.get(&grant.pid?)
    }
}
