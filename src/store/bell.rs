//! Wakes another lockrun on this host. A ring is only a hint to look again, so anyone may ring.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

/// One that could not be hung never rings.
pub struct Bell(Option<tokio::net::UnixDatagram>);

impl Bell {
    pub fn hang(name: &str) -> Self {
        let hang = || {
            let socket = UnixDatagram::bind_addr(&address(name)?)?;
            socket.set_nonblocking(true)?;
            tokio::net::UnixDatagram::from_std(socket)
        };
        Self(hang().ok())
    }

    pub async fn rung(&self) {
        match &self.0 {
            Some(socket) => drop(socket.recv(&mut [0]).await),
            None => std::future::pending().await,
        }
    }
}

pub fn ring(name: &str) {
    let _ = UnixDatagram::unbound().and_then(|socket| {
        socket.set_nonblocking(true)?;
        socket.send_to_addr(&[0], &address(name)?)
    });
}

fn address(name: &str) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("lockrun/bell/{name}"))
}
