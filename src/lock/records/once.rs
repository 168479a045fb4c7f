//! The records behind `--once`, `--if-changed` and `--attempts`.

use super::format;
use crate::model::{Key, Micros};
use serde::{Deserialize, Serialize};
use std::str::FromStr;

/// How many IDs a key remembers.
const KEPT: usize = 128;

/// Names a piece of work, such as a release or a day.
#[derive(Clone, Debug, PartialEq)]
pub struct Id(pub String);

impl FromStr for Id {
    type Err = anyhow::Error;

    fn from_str(id: &str) -> anyhow::Result<Self> {
        Key::check_text(id).map(|()| Self(id.to_owned()))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Success {
    pub id: String,
    pub at: Micros,
    pub host: String,
}

/// The IDs that have succeeded under `--once`, oldest first. Version 0.1 writes this record too,
/// and would drop any new field.
#[derive(Default, Serialize, Deserialize)]
pub struct Successes {
    pub successes: Vec<Success>,
}

impl Successes {
    pub const KIND: &str = "once";

    pub fn find(self, id: &Id) -> Option<Success> {
        self.successes.into_iter().find(|success| success.id == id.0)
    }

    pub fn add(&mut self, success: Success) {
        self.successes.retain(|earlier| earlier.id != success.id);
        self.successes.push(success);
        keep_last(&mut self.successes);
    }
}

/// How often one ID has been started under `--attempts`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Tally {
    pub id: String,
    pub attempts: u32,
    /// The run that was counted last, so that a repeated request counts it once.
    pub run: String,
}

/// The tallies of `--once`, oldest first.
#[derive(Default, Serialize, Deserialize)]
pub struct Attempts {
    pub tallies: Vec<Tally>,
}

impl Attempts {
    pub const KIND: &str = "attempts";

    pub fn of(&mut self, id: &Id) -> &mut Tally {
        let known = self.tallies.iter().position(|tally| tally.id == id.0);
        let tally = known.map_or_else(|| Latest::new(id).tally, |at| self.tallies.remove(at));
        self.tallies.push(tally);
        keep_last(&mut self.tallies);
        let last = self.tallies.len() - 1;
        &mut self.tallies[last]
    }
}

/// The key's latest start that had an ID. The tally is that of `--if-changed`.
#[derive(Default, Serialize, Deserialize)]
pub struct Latest {
    #[serde(flatten)]
    pub tally: Tally,
    pub success: Option<Success>,
}

impl Latest {
    pub const KIND: &str = "latest";

    pub fn new(id: &Id) -> Self {
        Self { tally: Tally { id: id.0.clone(), ..Tally::default() }, success: None }
    }

    /// What the record starts with exactly when it is about `id`. A store can test that in the
    /// same round trip as the take, with no need to parse it.
    pub fn prefix(id: &Id) -> String {
        let mut prefix = format::encode(&serde_json::json!({"id": id.0}));
        prefix.pop();
        prefix + ","
    }
}

fn keep_last<T>(items: &mut Vec<T>) {
    items.drain(..items.len().saturating_sub(KEPT));
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_prefix_fits_only_its_own_id(one in "[a\",\\\\é]{1,3}", other in "[a\",\\\\é]{1,3}") {
            let record = format::encode(&Latest::new(&Id(one.clone())));
            prop_assert_eq!(record.starts_with(&Latest::prefix(&Id(other.clone()))), one == other);
        }
    }
}
