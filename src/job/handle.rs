//! What `acquire` prints and `release` reads: `FENCE.TOKEN.STORE.END.KEY`. It holds no secret.

use crate::model::{Key, Micros};
use crate::store::Address;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use std::fmt;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

pub struct Handle {
    pub fence: Micros,
    pub token: String,
    /// Version 0.1's handles end after the token.
    pub place: Option<Place>,
}

/// Where to look when no holder on this host answers.
pub struct Place {
    store: String,
    pub end: End,
    /// One of the keys. A lease names the others.
    pub key: Key,
}

/// What can show, with no store to ask, that the hold is over.
pub enum End {
    /// Its holder listens in this network namespace.
    WithHolderIn(String),
    /// Nobody can lengthen it.
    At(Micros),
    Unknown,
}

impl Place {
    pub fn new(address: &Address, end: End, key: Key) -> Self {
        Self { store: short_hash(&address.database()), end, key }
    }

    /// Hosts may reach one server by different names, so only its kind and database are compared.
    pub fn may_be_in(&self, address: &Address) -> bool {
        self.store == short_hash(&address.database())
    }
}

impl End {
    pub fn with_holder_here() -> Self {
        Self::WithHolderIn(here())
    }

    /// Given that no holder answered on this host.
    pub fn has_come(&self) -> bool {
        match self {
            Self::WithHolderIn(namespace) => *namespace == here(),
            Self::At(time) => *time < Micros::local_now(),
            Self::Unknown => false,
        }
    }
}

impl Handle {
    pub fn parse(text: &str) -> Option<Self> {
        let parts: Vec<_> = text.trim().split('.').collect();
        let [fence, token, ref rest @ ..] = parts[..] else { return None };
        uuid::Uuid::try_parse(token).ok()?;
        let place = match rest {
            [] => None,
            [store, end, key] => {
                let end = match end.split_at_checked(1)? {
                    ("h", namespace) => End::WithHolderIn(namespace.into()),
                    ("t", time) => End::At(Micros(time.parse().ok()?)),
                    _ => End::Unknown,
                };
                let (kind, name) = key.split_at_checked(1)?;
                let name = percent_decode_str(name).decode_utf8().ok()?.into_owned();
                let key = if kind == "r" { Key::Raw(name) } else { Key::Name(name) };
                Some(Place { store: (*store).into(), end, key })
            }
            _ => return None,
        };
        Some(Self { fence: Micros(fence.parse().ok()?), token: token.into(), place })
    }
}

impl fmt::Display for Handle {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}.{}", self.fence.0, self.token)?;
        let Some(Place { store, end, key }) = &self.place else { return Ok(()) };
        let end = match end {
            End::WithHolderIn(namespace) => format!("h{namespace}"),
            End::At(time) => format!("t{}", time.0),
            End::Unknown => "u".into(),
        };
        let kind = if matches!(key, Key::Raw(_)) { 'r' } else { 'n' };
        write!(out, ".{store}.{end}.{kind}{}", utf8_percent_encode(key.text(), ESCAPED))
    }
}

fn here() -> String {
    short_hash(&crate::sys::process::network_namespace())
}

fn short_hash(text: &str) -> String {
    format!("{:08x}", Key::hash_of(text) as u32)
}
