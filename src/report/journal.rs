//! What is kept for later: the events file and syslog. Neither can block or fail a run.

use crate::model::{Key, Micros};
use crate::sys::{files, process, user};
use anyhow::{Context, Result};
use serde_json::Value;
use std::fs::File;
use std::io::Write;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};

pub struct Events {
    path: PathBuf,
    file: Option<File>,
}

impl Events {
    pub fn new(path: &Path) -> Self {
        Self { path: process::absolute(path), file: None }
    }

    pub fn close(&mut self) {
        self.file = None;
    }

    pub fn append(&mut self, mut event: Value, keys: &[Key], time: Micros) -> Result<()> {
        event["key"] = Key::list(keys, ", ").into();
        event["time"] = format!("{time:.6}").into();
        event["host"] = user::host().into();
        event["run"] = process::id().into();
        let mut append = || {
            let file = match &mut self.file {
                Some(file) => file,
                None => self.file.insert(files::open_log(&self.path)?),
            };
            // One write, so that the lines of several runs never mix.
            file.write_all(format!("{event}\n").as_bytes())
        };
        append().with_context(|| format!("cannot write the events file {}", self.path.display()))
    }
}

#[derive(Clone, Copy)]
pub enum Severity {
    Error = 3,
    Warning = 4,
    Notice = 5,
}

/// `syslog(3)` would block on a daemon that has stopped reading.
pub fn syslog(severity: Severity, message: &str) {
    const USER_FACILITY: u8 = 8;
    let entry =
        format!("<{}>lockrun[{}]: {message}", USER_FACILITY + severity as u8, process::id());
    let _ = UnixDatagram::unbound().and_then(|socket| {
        socket.set_nonblocking(true)?;
        socket.send_to(entry.as_bytes(), "/dev/log")
    });
}
