//! Telling others who holds a lock, with no table.
//!
//! Every role sees `application_name`, which keeps 63 ASCII bytes. The holder's own role also sees
//! its last query, which starts with a comment that has the rest.

use super::ids::LockId;
use crate::model::{HolderInfo, Key, Micros, Mode};
use crate::store::Claim;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

const NAME_BYTES: usize = 63;
const QUERY_BYTES: usize = 1000;
/// Leaves nothing that SQL would read as the end of a string or a comment.
const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b':').remove(b',');

pub fn short_token(owner: &HolderInfo) -> &str {
    owner.token.get(..4).unwrap_or(&owner.token)
}

/// `lockrun TOKEN SINCE PID HOST NAME`
pub fn application_name(claim: &Claim, since: Option<Micros>) -> String {
    let seconds = since.unwrap_or_default().0 / 1_000_000;
    let start = format!("lockrun {} {seconds:x} {}", short_token(&claim.owner), claim.owner.pid);
    let (host, name) = (encode(&claim.owner.host), claim.keys.first().map_or(String::new(), word));
    let room = NAME_BYTES - start.len() - 2;
    let host_room = room.saturating_sub(name.len()).max(room / 2);
    format!("{:.NAME_BYTES$}", format!("{start} {host:.host_room$} {name}"))
}

pub fn comment_start(claim: &Claim) -> String {
    format!("/* lockrun {} ", claim.owner.token)
}

/// `/* lockrun TOKEN UID PROGRAM HOST NAME... */`
pub fn comment(claim: &Claim) -> String {
    let HolderInfo { uid, program, host, .. } = &claim.owner;
    let names: Vec<_> = claim.keys.iter().map(word).collect();
    let text = format!(
        "{}{} {} {} {}",
        comment_start(claim),
        uid.unwrap_or(0),
        encode(program.as_deref().unwrap_or("")),
        encode(host),
        names.join(" ")
    );
    format!("{text:.QUERY_BYTES$} */")
}

pub struct Label {
    pub owner: HolderInfo,
    /// Unknown in a hold's first moments.
    pub since: Option<Micros>,
    /// The last may be cut short.
    names: Vec<Key>,
}

impl Label {
    pub fn read(application_name: &str, query: &str) -> Option<Self> {
        let ["lockrun", token, since, pid, host, name] =
            application_name.split(' ').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let since = u64::from_str_radix(since, 16)
            .ok()
            .filter(|&seconds| seconds > 0)
            .map(|seconds| Micros(seconds.saturating_mul(1_000_000)));
        let owner = HolderInfo {
            token: token.into(),
            host: decode(host),
            pid: pid.parse().ok()?,
            uid: None,
            program: None,
            mode: Mode::Exclusive,
        };
        let mut label = Self { owner, since, names: vec![key(name)] };
        let comment = query.split(" */").next().unwrap_or_default();
        if let ["/*", "lockrun", _, uid, program, host, ref names @ ..] =
            comment.split(' ').collect::<Vec<_>>()[..]
        {
            (label.owner.uid, label.owner.program, label.owner.host) =
                (uid.parse().ok(), Some(decode(program)), decode(host));
            label.names = names.iter().map(|name| key(name)).collect();
        }
        Some(label)
    }

    pub fn keys(&self) -> impl Iterator<Item = (LockId, &Key)> {
        self.names.iter().map(|key| (LockId::of(key), key))
    }

    /// For a lock whose name did not fit. With one lock in all, the start of its name is known.
    pub fn stand_in(&self, id: LockId, is_only_lock: bool) -> Key {
        let start = self.names.first().filter(|_| is_only_lock).map_or("", Key::text);
        Key::Name(format!("{start}… ({})", id.raw()))
    }
}

fn word(key: &Key) -> String {
    match key {
        Key::Name(name) => encode(name),
        Key::Raw(raw) => format!("={raw}"),
    }
}

fn key(word: &str) -> Key {
    word.strip_prefix('=').map_or_else(|| Key::Name(decode(word)), |raw| Key::Raw(raw.into()))
}

fn encode(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

pub fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into()
}
