//! What `take.lua` says of one key.

use super::reply::parse;
use crate::model::{Error, Micros, Result};
use redis::Value;
use std::time::Duration;

pub enum Verdict {
    /// `replicas` is `None` where the server would not say.
    Taken {
        fence: Micros,
        replicas: Option<u32>,
    },
    Busy(Option<Place>),
    Young,
    /// The user may not run INFO, so the script must be told the server's age.
    Ageless,
    /// Not tried, because the key before it was not ours.
    Later,
}

/// A place in line.
pub struct Place {
    pub ticket: u64,
    /// From 1. Unknown while the lock's slot is moving.
    pub number: Option<usize>,
    /// The token of the waiter just ahead.
    pub ahead: Option<String>,
    /// How soon there may be room with no release to say so.
    pub patience: Option<Duration>,
}

impl Verdict {
    pub fn read(reply: Value) -> Result<Self> {
        let (name, details): (String, Value) = parse(reply)?;
        Ok(match name.as_str() {
            "taken" => {
                let (fence, replicas): (u64, i64) = parse(details)?;
                Self::Taken { fence: Micros(fence), replicas: replicas.try_into().ok() }
            }
            "waiting" => {
                let (ticket, number, ahead, patience): (_, usize, _, i64) = parse(details)?;
                let number = (number > 0).then_some(number);
                let patience = patience.try_into().ok().map(Duration::from_millis);
                Self::Busy(Some(Place { ticket, number, ahead, patience }))
            }
            "busy" => Self::Busy(None),
            "young" => Self::Young,
            "ageless" => Self::Ageless,
            "later" => Self::Later,
            other => return Err(Error::refused(format!("unexpected reply: {other}"))),
        })
    }
}
