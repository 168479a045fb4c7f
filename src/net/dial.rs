//! Connections to servers.

use super::stagger::stagger;
use crate::model::{Error, Result};
use crate::sys::lookup;
use std::fmt;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

/// How long one of a name's addresses may stay silent before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(250);

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

/// The task that carries a connection's traffic. It ends when the connection closes.
pub struct Driver(JoinHandle<()>);

impl Driver {
    pub fn spawn(traffic: impl Future + Send + 'static) -> Self {
        Self(tokio::spawn(async { drop(traffic.await) }))
    }

    pub fn is_closed(&self) -> bool {
        self.0.is_finished()
    }

    pub async fn closed(&mut self) {
        if !self.is_closed() {
            let _ = (&mut self.0).await;
        }
    }
}

/// Left to itself, a driver with a request unanswered would keep the socket, and the server our locks.
impl Drop for Driver {
    fn drop(&mut self) {
        self.0.abort();
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Endpoint {
    Tcp(String, u16),
    /// A leading NUL marks an abstract socket.
    Unix(PathBuf),
}

impl Endpoint {
    pub async fn dial(&self) -> Result<Box<dyn Stream>> {
        let stream: io::Result<Box<dyn Stream>> = match self {
            Self::Tcp(host, port) => {
                dial_tcp(host, *port).await.map(|stream| Box::new(stream) as _)
            }
            Self::Unix(path) => UnixStream::connect(path).await.map(|stream| Box::new(stream) as _),
        };
        stream.map_err(|error| Error::down(format!("cannot connect to {self}: {error}; check that the server is up and the URL is right")))
    }
}

async fn dial_tcp(host: &str, port: u16) -> io::Result<TcpStream> {
    let attempts = look_up(host, port).await?.into_iter().map(TcpStream::connect);
    let stream = stagger(attempts, HEAD_START, |_| false)
        .await
        .map_err(|mut failures| failures.pop().unwrap_or(io::ErrorKind::AddrNotAvailable.into()))?;
    stream.set_nodelay(true).map(|()| stream)
}

/// A lookup blocks, so it gets a thread. Tokio's own would panic where none can be made.
async fn look_up(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    if let Ok(address) = host.parse() {
        return Ok(vec![SocketAddr::new(address, port)]);
    }
    let (name, (answer, answered)) = (host.to_owned(), oneshot::channel());
    std::thread::Builder::new()
        .spawn(move || drop(answer.send(lookup::host(&name, port))))
        .map_err(|error| {
            io::Error::other(format!(
                "no thread can be made to look up the name: {error}; raise the limit on processes, or give an address"
            ))
        })?;
    answered.await.map_err(io::Error::other)?
}

impl fmt::Display for Endpoint {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tcp(host, port) if host.contains(':') => write!(out, "[{host}]:{port}"),
            Self::Tcp(host, port) => write!(out, "{host}:{port}"),
            Self::Unix(path) => path.to_string_lossy().replace('\0', "@").fmt(out),
        }
    }
}
