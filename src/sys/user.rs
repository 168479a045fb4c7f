//! Who is running lockrun, and where.

use super::lookup::{account, passwd};
use nix::unistd::geteuid;
use std::path::PathBuf;

pub fn id() -> u32 {
    geteuid().as_raw()
}

pub fn name() -> Option<String> {
    account(id()).map(|(name, _)| name).or_else(|| std::env::var("LOGNAME").ok())
}

/// Only for showing to people. No run should wait for a directory server to learn it.
pub fn display_name() -> Option<String> {
    passwd::account(id()).map(|(name, _)| name).or_else(|| std::env::var("LOGNAME").ok())
}

/// `$HOME`, unless it is unset, as under `env -i`, or closed to us, as after a change of user.
pub fn home() -> Option<PathBuf> {
    let closed = |home: &PathBuf| {
        rustix::fs::access(home, rustix::fs::Access::EXEC_OK) == Err(rustix::io::Errno::ACCESS)
    };
    let given = std::env::var_os("HOME").map(PathBuf::from);
    given
        .filter(|home| home.is_absolute() && !closed(home))
        .or_else(|| account(id()).map(|(_, home)| home))
}

/// Another user, for a message.
pub fn describe(uid: u32) -> String {
    account(uid).map_or(uid.to_string(), |(name, _)| format!("{name} (uid {uid})"))
}

pub fn host() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
