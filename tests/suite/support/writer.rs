//! Another client, which writes to a server ten times a second whenever the server is there.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

/// It writes until this is dropped.
pub struct Writer {
    _stop: Sender<()>,
}

impl Writer {
    /// `commands` are lines as one would type them into redis-cli.
    pub fn redis(port: u16, commands: &str) -> Self {
        Self::start(port, Vec::new(), format!("{commands}\n").into())
    }

    /// The server must have a table `writes`, and trust the superuser.
    pub fn postgres(port: u16) -> Self {
        let message =
            |tag: &[u8], body: &[u8]| [tag, &(body.len() as u32 + 4).to_be_bytes(), body].concat();
        let login = message(b"", b"\0\x03\0\0user\0postgres\0application_name\0writer\0\0");
        Self::start(port, login, message(b"Q", b"INSERT INTO writes DEFAULT VALUES\0"))
    }

    fn start(port: u16, login: Vec<u8>, request: Vec<u8>) -> Self {
        let (_stop, stopped) = mpsc::channel();
        std::thread::spawn(move || {
            let goes_on = || {
                stopped.recv_timeout(Duration::from_millis(100)) == Err(RecvTimeoutError::Timeout)
            };
            let converse = || -> std::io::Result<()> {
                let mut server = TcpStream::connect(("127.0.0.1", port))?;
                server.write_all(&login)?;
                server.set_nonblocking(true)?;
                while goes_on() {
                    server.write_all(&request)?;
                    // Refusals, as from a replica, are expected.
                    let _ = server.read(&mut [0; 4096]);
                }
                Ok(())
            };
            while goes_on() {
                let _ = converse();
            }
        });
        Self { _stop }
    }
}
