//! Messages between the front and the keeper.

use crate::model::outcome::Outcome;
use crate::model::{Event, Key, Micros};
use crate::sys::process::Pid;
use crate::sys::signals::Signal;
use rustix::net::{RecvFlags, SendFlags};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::io;
use std::marker::PhantomData;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::os::unix::net::UnixDatagram;

/// From the keeper.
#[derive(Serialize, Deserialize)]
pub enum Note {
    Event(Event, Micros),
    Progress(String),
    /// The keys that a nested call really takes.
    Claiming(Vec<Key>),
    /// Asks for `Order::Synced`, after every signal so far and everything there is to print.
    Sync,
    /// `acquire` has its lock.
    Holding {
        handle: String,
    },
    /// The job has lasted long enough to be worth a witness.
    Settled,
    /// The front should be suspended too: like this command, or because it was asked while waiting.
    Suspend {
        signal: Signal,
        command: Option<Pid>,
    },
    Done(Outcome),
}

/// From the front.
#[derive(Serialize, Deserialize)]
pub enum Order {
    Signal {
        signal: Signal,
        to_group: bool,
    },
    Synced,
    /// Answers `Note::Suspend`.
    Awake {
        was_suspended: bool,
    },
}

/// An end is never closed: the two processes share their descriptors.
pub struct End<Out, In>(&'static UnixDatagram, PhantomData<fn(Out) -> In>);

pub type FrontEnd = End<Order, Note>;
pub type KeeperEnd = End<Note, Order>;

pub fn pair() -> io::Result<(FrontEnd, KeeperEnd)> {
    let (front, keeper) = Box::leak(Box::new(UnixDatagram::pair()?));
    Ok((End(front, PhantomData), End(keeper, PhantomData)))
}

impl<Out: Serialize, In: DeserializeOwned> End<Out, In> {
    /// Drops the message if the other side has stopped reading.
    pub fn send(self, message: &Out) {
        self.send_with(message, SendFlags::DONTWAIT);
    }

    pub fn send_surely(self, message: &Out) {
        self.send_with(message, SendFlags::empty());
    }

    pub fn receive(self) -> Option<In> {
        let mut bytes =
            vec![0; rustix::io::ioctl_fionread(self.0).ok().filter(|&size| size > 0)? as usize];
        rustix::net::recv(self.0, &mut bytes[..], RecvFlags::DONTWAIT).ok()?;
        serde_json::from_slice(&bytes).ok()
    }

    fn send_with(self, message: &Out, flags: SendFlags) {
        let _ = serde_json::to_vec(message).map(|bytes| rustix::net::send(self.0, &bytes, flags));
    }
}

impl<Out, In> Clone for End<Out, In> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<Out, In> Copy for End<Out, In> {}

impl<Out, In> AsFd for End<Out, In> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl<Out, In> AsRawFd for End<Out, In> {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}
