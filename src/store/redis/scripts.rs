//! Calls to the Lua scripts. Users' text only ever reaches them as arguments.

use super::keys::Keys;
use super::nodes::Call;
use crate::model::{Key, Mode};
use crate::store::Claim;

macro_rules! after_common {
    ($file:literal) => {
        concat!(include_str!("common.lua"), include_str!($file))
    };
}

pub const TAKE: &str = after_common!("take.lua");
pub const RENEW: &str = after_common!("renew.lua");
pub const RELEASE: &str = after_common!("release.lua");
pub const EVICT: &str = after_common!("evict.lua");
pub const LOOK: &str = after_common!("look.lua");

/// Sends the script itself, so that a server that has forgotten it costs no extra round trip.
pub fn call(script: &str, key: &Key, claim: &Claim) -> Call {
    invoke("EVAL", script, key, claim)
}

/// `script` is the text for EVAL, or its digest for EVALSHA.
pub fn invoke(verb: &str, script: &str, key: &Key, claim: &Claim) -> Call {
    let Keys { lock, prefix } = Keys::of(key);
    let slots = match claim.owner.mode {
        Mode::Exclusive => -1,
        Mode::Shared => 0,
        Mode::Slots(slots) => i32::from(slots),
    };
    let mut command = redis::cmd(verb);
    command
        .arg(script)
        .arg(1)
        .arg(&lock)
        .arg(prefix)
        .arg(&claim.owner.token)
        .arg(claim.ttl.as_millis() as u64)
        .arg(slots);
    Call { key: lock, command }
}
