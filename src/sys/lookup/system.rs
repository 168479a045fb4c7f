//! Asks the C library, which follows nsswitch.conf.

use nix::unistd::{Uid, User};
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;

/// A user's name and home directory.
pub fn account(uid: u32) -> Option<(String, PathBuf)> {
    User::from_uid(Uid::from_raw(uid)).ok()?.map(|user| (user.name, user.dir))
}

pub fn host(name: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    Ok((name, port).to_socket_addrs()?.collect())
}
