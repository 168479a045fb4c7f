//! Who is running lockrun, and where.

use nix::unistd::{User, geteuid};
use std::path::PathBuf;

pub fn id() -> u32 {
    geteuid().as_raw()
}

pub fn name() -> Option<String> {
    account().map(|account| account.name).or_else(|| std::env::var("LOGNAME").ok())
}

/// `$HOME`, unless it is unset, as under `env -i`, or closed to us, as after a change of user.
pub fn home() -> Option<PathBuf> {
    let closed = |home: &PathBuf| {
        rustix::fs::access(home, rustix::fs::Access::EXEC_OK) == Err(rustix::io::Errno::ACCESS)
    };
    let given = std::env::var_os("HOME").map(PathBuf::from);
    given
        .filter(|home| home.is_absolute() && !closed(home))
        .or_else(|| account().map(|account| account.dir))
}

/// Another user, for a message.
pub fn describe(uid: u32) -> String {
    let account = User::from_uid(uid.into()).ok().flatten();
    account.map_or(uid.to_string(), |account| format!("{} (uid {uid})", account.name))
}

pub fn host() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

fn account() -> Option<User> {
    User::from_uid(geteuid()).ok().flatten()
}
