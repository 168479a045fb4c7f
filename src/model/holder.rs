//! What a store knows about a lock and its holders.

use crate::model::Micros;
use crate::model::{Key, Mode, duration};
use crate::sys::{process, user};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::time::Duration;

/// Who holds a lock. It names the program, never its arguments.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HolderInfo {
    pub token: String,
    pub host: String,
    pub pid: i32,
    pub uid: Option<u32>,
    pub program: Option<String>,
    pub mode: Mode,
}

impl HolderInfo {
    pub fn this_process(program: String, mode: Mode) -> Self {
        let token = crate::sys::random::uuid().to_string();
        let program = Some(program.chars().take(64).collect());
        Self { token, host: user::host(), pid: process::id(), uid: Some(user::id()), program, mode }
    }
}

#[derive(Clone, Debug)]
pub enum Holder {
    Lockrun {
        owner: HolderInfo,
        since: Micros,
        held_for: Duration,
    },
    /// Other software, with whatever the store can tell about it.
    Foreign {
        detail: String,
        pid: Option<i32>,
    },
}

impl Holder {
    pub fn lockrun(owner: HolderInfo, since: Micros, now: Micros) -> Self {
        Self::Lockrun { owner, since, held_for: now.since(since) }
    }

    pub fn owner(&self) -> Option<&HolderInfo> {
        match self {
            Self::Lockrun { owner, .. } => Some(owner),
            Self::Foreign { .. } => None,
        }
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Lockrun { owner, held_for, .. } => {
                let program = owner.program.as_deref().unwrap_or("lockrun");
                write!(
                    out,
                    "{program} (pid {} on {}) for {}",
                    owner.pid,
                    owner.host,
                    duration::rough(*held_for)
                )
            }
            Self::Foreign { detail, .. } => write!(out, "another program ({detail})"),
        }
    }
}

#[derive(Debug)]
pub struct LockState {
    pub key: Key,
    pub holders: Vec<Holder>,
    pub waiters: usize,
}

impl LockState {
    pub fn free(key: Key) -> Self {
        Self { key, holders: Vec::new(), waiters: 0 }
    }

    pub fn is_in_use(&self) -> bool {
        !self.holders.is_empty() || self.waiters > 0
    }
}

/// Why the lock cannot be had.
impl fmt::Display for LockState {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.holders[..] {
            [] if self.waiters > 0 => write!(out, "promised to an earlier waiter"),
            [] => write!(out, "held until a moment ago"),
            [holder] => write!(out, "held by {holder}"),
            [first, others @ ..] => write!(out, "held by {first} and by {} more", others.len()),
        }
    }
}
