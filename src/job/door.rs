//! A holder's socket on this host. It exists exactly as long as the hold does.
//!
//! Nested calls knock to be let in, and `release` knocks to end an `acquire`.

use crate::sys::tree::Tree;
use crate::sys::user;
use futures_util::future::select_all;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, SocketAddr};
use tokio::io::AsyncReadExt;
use tokio::net::{UnixListener, UnixStream};

/// The one byte that a caller gets.
#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    Welcome,
    Released,
    Lapsed,
    Denied,
}

pub struct Door(UnixListener);

impl Door {
    pub fn open(token: &str) -> io::Result<Self> {
        let listener = net::UnixListener::bind_addr(&address(token)?)?;
        listener.set_nonblocking(true)?;
        UnixListener::from_std(listener).map(Self)
    }

    pub async fn next_caller(&self) -> Caller {
        loop {
            match self.0.accept().await {
                Ok((stream, _)) => return Caller(stream),
                Err(_) => tokio::time::sleep(std::time::Duration::from_millis(100)).await,
            }
        }
    }
}

pub struct Caller(UnixStream);

impl Caller {
    pub fn is_trusted(&self) -> bool {
        self.0.peer_cred().is_ok_and(|peer| [0, user::id()].contains(&peer.uid()))
    }

    pub fn answer(&self, verdict: Verdict) {
        let _ = rustix::io::write(&self.0, &[verdict as u8]);
    }

    fn has_left(&self) -> bool {
        rustix::io::read(&self.0, &mut [0]) != Err(rustix::io::Errno::AGAIN)
    }
}

/// A visit to a holder.
pub struct Visit(UnixStream);

impl Visit {
    /// A hold that has ended has lapsed.
    pub async fn knock(token: &str) -> (Verdict, Option<Self>) {
        let visit = async {
            let stream = net::UnixStream::connect_addr(&address(token)?)?;
            stream.set_nonblocking(true)?;
            let mut stream = UnixStream::from_std(stream)?;
            io::Result::Ok((stream.read_u8().await?, Self(stream)))
        };
        let Ok((answer, visit)) = visit.await else { return (Verdict::Lapsed, None) };
        let verdict = [Verdict::Welcome, Verdict::Released, Verdict::Denied]
            .into_iter()
            .find(|&verdict| verdict as u8 == answer);
        (verdict.unwrap_or(Verdict::Lapsed), Some(visit))
    }

    pub async fn dismissed(&self) {
        hung_up(&self.0).await;
    }
}

/// The nested calls that count on our lock. It is not released until they have gone.
pub struct Guests {
    door: Option<Door>,
    inside: Vec<Caller>,
}

impl Guests {
    pub fn new(door: Option<Door>) -> Self {
        Self { door, inside: Vec::new() }
    }

    pub fn is_empty(&mut self) -> bool {
        self.inside.retain(|guest| !guest.has_left());
        self.inside.is_empty()
    }

    /// Forgets callers from outside the job, who could otherwise keep the lock forever.
    pub fn any_among(&mut self, job: &mut Tree) -> bool {
        if !self.is_empty() {
            let members = job.members();
            self.inside.retain(|guest| {
                guest
                    .0
                    .peer_cred()
                    .is_ok_and(|peer| peer.pid().is_some_and(|pid| members.contains(&pid)))
            });
        }
        !self.inside.is_empty()
    }

    pub async fn come_or_go(&mut self) {
        let arrival = async {
            match &self.door {
                Some(door) => door.next_caller().await,
                None => std::future::pending().await,
            }
        };
        let departure = async {
            select_all(self.inside.iter().map(|guest| Box::pin(hung_up(&guest.0)))).await.1
        };
        tokio::select! {
            guest = arrival => {
                guest.answer(Verdict::Welcome);
                self.inside.push(guest);
            }
            left = departure, if !self.inside.is_empty() => drop(self.inside.swap_remove(left)),
        }
    }

    pub fn dismiss(&mut self) {
        self.door = None;
        for guest in &self.inside {
            let _ = rustix::net::shutdown(&guest.0, rustix::net::Shutdown::Write);
        }
    }
}

async fn hung_up(stream: &UnixStream) {
    while stream.readable().await.is_ok()
        && stream.try_read(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    {
    }
}

fn address(token: &str) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("lockrun/door/{token}"))
}
