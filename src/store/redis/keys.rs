//! The key layout. All of a lock's keys fall in one cluster slot.

use crate::model::Key;
use percent_encoding::percent_decode_str;

pub const PATTERN: &str = "lockrun:{*";

pub struct Keys {
    pub lock: String,
    /// What the lock's other keys start with.
    pub prefix: String,
}

impl Keys {
    pub fn of(key: &Key) -> Self {
        match key {
            Key::Name(name) => {
                let lock = format!("lockrun:{{{}}}", encode(name));
                Self { prefix: format!("{lock}:"), lock }
            }
            Key::Raw(raw) => Self {
                lock: raw.clone(),
                prefix: format!("lockrun:{{{}}}:raw{{{}}}:", tag_beside(raw), encode(raw)),
            },
        }
    }

    pub fn beside(&self, suffix: &str) -> String {
        format!("{}{suffix}", self.prefix)
    }
}

/// The lock that a key shows to be in use, if any.
pub fn lock_in_use(stored: &str) -> Option<Key> {
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let (tag, rest) = stored.strip_prefix("lockrun:{")?.split_once('}')?;
    let (key, rest) = match rest.strip_prefix(":raw{").and_then(|raw| raw.split_once('}')) {
        Some((raw, rest)) => (Key::Raw(decode(raw)), rest),
        None => (Key::Name(decode(tag)), rest),
    };
    (rest.is_empty() || rest == ":line" || rest.starts_with(":holder:")).then_some(key)
}

fn encode(text: &str) -> String {
    text.replace('%', "%25").replace('}', "%7D")
}

/// A hash tag that falls in the same slot as `raw`.
fn tag_beside(raw: &str) -> String {
    let own_tag =
        raw.split_once('{').and_then(|(_, rest)| rest.split_once('}')).map(|(tag, _)| tag);
    let hashed = own_tag.filter(|tag| !tag.is_empty()).unwrap_or(raw);
    if !hashed.contains('}') {
        return hashed.to_owned();
    }
    let slot = |text: &str| crc16::State::<crc16::XMODEM>::calculate(text.as_bytes()) % 16384;
    let wanted = slot(hashed);
    (0u32..).map(|number| number.to_string()).find(|tag| slot(tag) == wanted).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(proptest::test_runner::Config { cases: 200, ..crate::seeded() })]

        #[test]
        fn every_key_can_be_told_from_its_stored_name(text in "([%}{:7D]|raw|line){1,8}", raw: bool) {
            let key = if raw { Key::Raw(text) } else { Key::Name(text) };
            prop_assert_eq!(lock_in_use(&Keys::of(&key).beside("line")), Some(key.clone()));
            prop_assert_eq!(lock_in_use(&Keys::of(&key).beside("once")), None);
        }
    }
}
