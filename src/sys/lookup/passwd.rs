//! Finds users in /etc/passwd alone, which never waits for a server.

use std::path::PathBuf;

/// A user's name and home directory.
pub fn account(uid: u32) -> Option<(String, PathBuf)> {
    let file = std::fs::read("/etc/passwd").ok()?;
    String::from_utf8_lossy(&file).lines().find_map(|line| {
        match line.split(':').collect::<Vec<_>>()[..] {
            [name, _, id, _, _, home, ..] if !name.starts_with('#') && id.parse() == Ok(uid) => {
                Some((name.into(), home.into()))
            }
            _ => None,
        }
    })
}
