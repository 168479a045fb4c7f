//! Records and log entries as versioned JSON.

use crate::model::{Error, Key, Result};
use crate::store::Reply;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;
const USUAL_START: &str = r#"{"version":1,"#;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    content: T,
}

/// The version comes first, and then the fields in their order.
pub fn encode(content: &impl Serialize) -> String {
    serde_json::to_string(&Versioned { version: VERSION, content }).unwrap_or_default()
}

/// A record that cannot be read is never taken for an empty one: the job would run twice.
pub fn decode<T: DeserializeOwned>(key: &Key, kind: &str, text: &str) -> Result<T> {
    #[derive(Deserialize)]
    struct Version {
        version: u32,
    }
    let refusal = |problem| Error::refused(format!("the {kind} record of {key} {problem}"));
    let damaged = |error| {
        refusal(format!("is damaged ({error}); repair it, or clear it with `lockrun forget --all`"))
    };
    // This spares a history's many entries a second parse.
    let version = match text.starts_with(USUAL_START) {
        true => VERSION,
        false => serde_json::from_str::<Version>(text).map_err(damaged)?.version,
    };
    match version {
        VERSION => serde_json::from_str(text).map_err(damaged),
        newer => Err(refusal(format!("has format version {newer}; upgrade lockrun on this host"))),
    }
}

/// The text that an op found in a record.
pub fn text_of(reply: Result<Reply>) -> Result<Option<String>> {
    match reply? {
        Reply::Record(text) => Ok(text),
        Reply::Entries(_) => Err(Error::refused("the store gave a log in place of a record")),
    }
}
