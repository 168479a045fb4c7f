//! Versioned JSON records, changed by compare-and-swap.

use crate::model::{Error, Micros, Result};
use crate::store::{Intent, RecordId, Store};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    content: T,
}

/// A record as it was read, and the store's time of reading.
pub struct Record<T> {
    pub content: T,
    pub now: Micros,
    id: RecordId,
    text: Option<String>,
}

impl<T: Default + Serialize + DeserializeOwned> Record<T> {
    pub async fn read(store: &mut dyn Store, id: RecordId, intent: Intent) -> Result<Self> {
        let (text, now) = store.read(&id, intent).await?;
        let content = text.as_deref().map(decode).transpose().map_err(|problem| {
            Error::refused(format!("the {} record of {} {problem}", id.kind, id.key))
        })?;
        Ok(Self { content: content.unwrap_or_default(), now, id, text })
    }

    /// False if someone else has written the record since it was read.
    pub async fn write(self, store: &mut dyn Store) -> Result<bool> {
        let text =
            serde_json::json!(Versioned { version: VERSION, content: self.content }).to_string();
        store.swap(&self.id, self.text.as_deref(), &text).await
    }
}

/// A record that cannot be read is never taken for an empty one: the job would run twice.
fn decode<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    let damaged = |error| format!("is damaged ({error}); repair or delete it");
    match serde_json::from_str::<Versioned<()>>(text).map_err(damaged)?.version {
        VERSION => serde_json::from_str(text).map_err(damaged),
        newer => Err(format!("has format version {newer}; upgrade lockrun on this host")),
    }
}
