//! A holder's socket on this host. It exists exactly as long as the hold does.
//!
//! A nested call connects to it to run under the hold, and `release` connects to end an `acquire`.

use crate::sys::process::Pid;
use crate::sys::user;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, SocketAddr};
use tokio::io::AsyncReadExt;
use tokio::net::{UnixListener, UnixStream};

/// The one byte that a client gets. Other versions of lockrun read these numbers.
#[derive(Clone, Copy, PartialEq)]
pub enum Reply {
    /// A nested call may run under this hold, for as long as its connection stays open.
    Accepted = 0,
    Released = 1,
    /// The hold was already over, or did not end cleanly.
    Ended = 2,
    Denied = 3,
    /// The holder could not reach its store.
    Failed = 4,
}

pub struct ControlSocket(UnixListener);

impl ControlSocket {
    pub fn open(token: &str) -> io::Result<Self> {
        let listener = net::UnixListener::bind_addr(&address(token)?)?;
        listener.set_nonblocking(true)?;
        UnixListener::from_std(listener).map(Self)
    }

    pub async fn accept(&self) -> Client {
        loop {
            match self.0.accept().await {
                Ok((stream, _)) => return Client(stream),
                Err(_) => tokio::time::sleep(std::time::Duration::from_millis(100)).await,
            }
        }
    }
}

/// The holder's end of a connection.
pub struct Client(UnixStream);

impl Client {
    pub fn is_trusted(&self) -> bool {
        self.0.peer_cred().is_ok_and(|peer| [0, user::id()].contains(&peer.uid()))
    }

    pub fn answer(&self, reply: Reply) {
        let _ = rustix::io::write(&self.0, &[reply as u8]);
    }

    pub fn pid(&self) -> Option<Pid> {
        self.0.peer_cred().ok()?.pid()
    }

    /// Tells the client that the hold is ending. We can still see when it disconnects.
    pub fn shut_down(&self) {
        let _ = rustix::net::shutdown(&self.0, rustix::net::Shutdown::Write);
    }

    pub async fn disconnected(&self) {
        hung_up(&self.0).await;
    }

    pub fn has_disconnected(&self) -> bool {
        rustix::io::read(&self.0, &mut [0]) != Err(rustix::io::Errno::AGAIN)
    }
}

/// The client's end of a connection.
pub struct Connection(UnixStream);

impl Connection {
    /// If nothing answers, the hold has ended.
    pub async fn open(token: &str) -> (Reply, Option<Self>) {
        let connecting = async {
            let stream = net::UnixStream::connect_addr(&address(token)?)?;
            stream.set_nonblocking(true)?;
            let mut stream = UnixStream::from_std(stream)?;
            io::Result::Ok((stream.read_u8().await?, Self(stream)))
        };
        let Ok((answer, connection)) = connecting.await else { return (Reply::Ended, None) };
        let reply = [Reply::Accepted, Reply::Released, Reply::Denied, Reply::Failed]
            .into_iter()
            .find(|&reply| reply as u8 == answer);
        (reply.unwrap_or(Reply::Ended), Some(connection))
    }

    /// Completes when the hold is ending.
    pub async fn closed(&self) {
        hung_up(&self.0).await;
    }
}

async fn hung_up(stream: &UnixStream) {
    while stream.readable().await.is_ok()
        && stream.try_read(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    {
    }
}

/// Other versions of lockrun use the same name.
fn address(token: &str) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("lockrun/door/{token}"))
}
