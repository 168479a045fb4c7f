//! Connections to servers.

use crate::model::{Error, Result};
use futures_util::stream::{FuturesUnordered, StreamExt};
use std::fmt;
use std::io;
use std::path::PathBuf;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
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
    let mut addresses = tokio::net::lookup_host((host, port)).await?.peekable();
    let mut attempts = FuturesUnordered::new();
    loop {
        attempts.extend(addresses.next().map(TcpStream::connect));
        let more = addresses.peek().is_some();
        tokio::select! {
            attempt = attempts.next() => match attempt.unwrap_or(Err(io::ErrorKind::AddrNotAvailable.into())) {
                Ok(stream) => return stream.set_nodelay(true).map(|()| stream),
                Err(error) if !more && attempts.is_empty() => return Err(error),
                Err(_) => {}
            },
            () = tokio::time::sleep(HEAD_START), if more => {}
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tcp(host, port) if host.contains(':') => write!(out, "[{host}]:{port}"),
            Self::Tcp(host, port) => write!(out, "{host}:{port}"),
            Self::Unix(path) => path.display().fmt(out),
        }
    }
}
