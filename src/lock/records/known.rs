//! The records that a run has read or written, and how to take its writes back.

use super::format::{decode, encode};
use super::once::{Attempts, Latest};
use crate::model::{Key, Result};
use crate::store::{Action, Condition, Op};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::collections::BTreeMap;
use std::time::Duration;

/// The records that say that a job has started.
const UNDONE_KINDS: [&str; 2] = [Latest::KIND, Attempts::KIND];

struct Undo {
    before: Option<String>,
    ours: Option<String>,
}

/// Both maps are by key and kind.
#[derive(Default)]
pub struct Known {
    texts: BTreeMap<(Key, String), Option<String>>,
    undos: BTreeMap<(Key, String), Undo>,
}

impl Known {
    /// Takes in the text that `op` found. False if it was a write whose condition did not hold.
    pub fn learn(&mut self, op: &Op, found: Option<String>) -> bool {
        let record = (op.key.clone(), op.kind.clone());
        let Action::Write { condition, text, .. } = &op.action else {
            self.undos.retain(|other, undo| *other != record || undo.ours == found);
            self.texts.insert(record, found);
            return true;
        };
        let applied = condition.holds(found.as_deref(), text.as_deref());
        self.texts.insert(record.clone(), if applied { text.clone() } else { found.clone() });
        if applied && UNDONE_KINDS.contains(&op.kind.as_str()) {
            let before = self.undos.remove(&record).map_or(found, |undo| undo.before);
            self.undos.insert(record, Undo { before, ours: text.clone() });
        }
        applied
    }

    pub fn get<T: DeserializeOwned>(&self, key: &Key, kind: &str) -> Result<Option<T>> {
        self.text(key, kind).map(|text| decode(key, kind, &text)).transpose()
    }

    pub fn get_or_default<T: Default + DeserializeOwned>(
        &self,
        key: &Key,
        kind: &str,
    ) -> Result<T> {
        self.get(key, kind).map(Option::unwrap_or_default)
    }

    /// An op that writes the record unless another has changed it. No content removes it.
    pub fn change(
        &self,
        key: &Key,
        kind: &str,
        content: Option<&impl Serialize>,
        lifetime: Option<Duration>,
    ) -> Op {
        let (condition, text) = (Condition::Is(self.text(key, kind)), content.map(encode));
        Op::new(key, kind, Action::Write { condition, text, lifetime })
    }

    /// The ops for when the job does not start after all.
    pub fn undoing(&self) -> impl Iterator<Item = Op> {
        self.undos.iter().map(|((key, kind), Undo { before, ours })| {
            Op::new(key, kind, Action::write(Condition::Is(ours.clone()), before.clone()))
        })
    }

    pub fn drop_undos(&mut self) {
        self.undos.clear();
    }

    fn text(&self, key: &Key, kind: &str) -> Option<String> {
        self.texts.get(&(key.clone(), kind.to_owned()))?.clone()
    }
}
