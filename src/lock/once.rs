//! `--once`: remembering which runs have succeeded.

use super::record::Record;
use crate::model::{Key, Micros, Result};
use crate::store::{Intent, RecordId, Store};
use serde::{Deserialize, Serialize};
use std::str::FromStr;

const KEPT: usize = 128;

/// The ID that may succeed only once.
#[derive(Clone, Debug, PartialEq)]
pub struct Once(pub(super) String);

#[derive(Clone, Serialize, Deserialize)]
pub struct Success {
    pub id: String,
    pub at: Micros,
    pub host: String,
}

/// Oldest first.
#[derive(Default, Serialize, Deserialize)]
struct History {
    successes: Vec<Success>,
}

impl FromStr for Once {
    type Err = anyhow::Error;

    fn from_str(id: &str) -> anyhow::Result<Self> {
        Key::check_text(id).map(|()| Self(id.to_owned()))
    }
}

impl Once {
    /// The earlier success, if every one of the keys has had it.
    pub async fn done(&self, store: &mut dyn Store, keys: &[Key]) -> Result<Option<Success>> {
        let mut found = None;
        for key in keys {
            let successes = history(store, key, Intent::Change).await?.content.successes;
            found = successes.into_iter().find(|success| success.id == self.0);
            if found.is_none() {
                break;
            }
        }
        Ok(found)
    }

    pub async fn record(&self, store: &mut dyn Store, keys: &[Key]) -> Result<()> {
        for key in keys {
            loop {
                let mut record = history(store, key, Intent::Change).await?;
                let successes = &mut record.content.successes;
                successes.retain(|success| success.id != self.0);
                successes.push(Success {
                    id: self.0.clone(),
                    at: record.now,
                    host: crate::sys::user::host(),
                });
                successes.drain(..successes.len().saturating_sub(KEPT));
                if record.write(store).await? {
                    break;
                }
            }
        }
        Ok(())
    }
}

pub async fn last_success(store: &mut dyn Store, key: &Key) -> Result<Option<Success>> {
    Ok(history(store, key, Intent::Look).await?.content.successes.pop())
}

async fn history(store: &mut dyn Store, key: &Key, intent: Intent) -> Result<Record<History>> {
    let id = RecordId { key: key.clone(), kind: "once".into(), lifetime: None };
    Record::read(store, id, intent).await
}
