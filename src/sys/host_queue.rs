//! A queue of this user's processes on one host, with no file and no server.
//!
//! The first in the queue has a listening socket with an abstract name. The others connect to it,
//! and the kernel keeps them in order in its backlog. The first leaves by accepting the next and
//! sending it the socket. If it dies instead, the others are disconnected and queue again.

use super::user;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use tokio::io::Interest;
use tokio::net::UnixStream;

pub struct HostQueue {
    name: String,
    position: Position,
}

enum Position {
    First(OwnedFd),
    Behind(UnixStream),
    /// The queue is full, or another user has taken its name.
    Outside,
}

impl HostQueue {
    pub fn join(name: &str) -> Self {
        let name = format!("lockrun/queue/{}/{name}", user::id());
        Self { position: enter(&name), name }
    }

    pub fn has_one_ahead(&self) -> bool {
        matches!(self.position, Position::Behind(_))
    }

    /// Returns when we no longer have one ahead.
    pub async fn advance(&mut self) {
        while let Position::Behind(stream) = &self.position {
            self.position = match stream.async_io(Interest::READABLE, || receive(stream)).await {
                Ok(Some(listener)) => Position::First(listener),
                _ => enter(&self.name),
            };
        }
    }
}

impl Drop for HostQueue {
    fn drop(&mut self) {
        let Position::First(listener) = &self.position else { return };
        while let Ok(next) =
            net::accept_with(listener, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK)
        {
            if is_our_user(&next) && send(&next, listener).is_ok() {
                break;
            }
        }
    }
}

fn enter(name: &str) -> Position {
    let attempt = || -> io::Result<Position> {
        let address = SocketAddrUnix::new_abstract_name(name.as_bytes())?;
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
        if net::bind(&socket, &address).is_ok() {
            net::listen(&socket, i32::MAX)?;
            return Ok(Position::First(socket));
        }
        net::connect(&socket, &address)?;
        Ok(match is_our_user(&socket) {
            true => Position::Behind(UnixStream::from_std(socket.into())?),
            false => Position::Outside,
        })
    };
    // The first may be between `bind` and `listen`, or may just have left.
    attempt().or_else(|_| attempt()).unwrap_or(Position::Outside)
}

fn is_our_user(socket: &OwnedFd) -> bool {
    net::sockopt::socket_peercred(socket).is_ok_and(|peer| peer.uid.as_raw() == user::id())
}

fn send(to: &OwnedFd, listener: &OwnedFd) -> io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (sent, mut control) = ([listener.as_fd()], SendAncillaryBuffer::new(&mut space));
    control.push(SendAncillaryMessage::ScmRights(&sent));
    Ok(net::sendmsg(to, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL)?)
}

fn receive(from: &UnixStream) -> io::Result<Option<OwnedFd>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    net::recvmsg(from, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)?;
    Ok(control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut received) => received.next(),
        _ => None,
    }))
}
