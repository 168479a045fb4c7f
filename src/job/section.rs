//! What `acquire --pid` protects: a process that lockrun did not start.

use super::control_socket::{Client, ControlSocket, Reply};
use super::decide::{Event, Target};
use super::inbox::Inbox;
use super::plan::Process;
use super::supervisor::Job;
use crate::lock::renewal::Report;
use crate::sys::process::Pid;
use crate::sys::signals::{self, SIGCONT, SIGSTOP, Signal};
use crate::sys::tree::Tree;
use crate::sys::{Exit, readable};
use async_trait::async_trait;
use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;
use tokio::io::unix::AsyncFd;
use tokio::time::sleep;

/// These processes are not our children, so no SIGCHLD comes when they end.
const POLL_INTERVAL: Duration = Duration::from_millis(10);

pub struct Section {
    socket: ControlSocket,
    exit: AsyncFd<OwnedFd>,
    tree: Tree,
    releaser: Option<Client>,
    is_over: bool,
    is_stopping: bool,
    end_reported: bool,
}

impl Section {
    pub fn new(process: &Process, socket: ControlSocket, front: Pid) -> io::Result<Self> {
        Ok(Self {
            socket,
            exit: readable(process.exit.try_clone()?)?,
            tree: process.tree(front),
            releaser: None,
            is_over: false,
            is_stopping: false,
            end_reported: false,
        })
    }
}

#[async_trait(?Send)]
impl Job for Section {
    fn send(&mut self, _: Target, signal: Signal) -> Option<Pid> {
        self.is_stopping |= !matches!(signal, SIGSTOP | SIGCONT);
        // What a script does after its section is not ours to stop.
        if self.end_reported { None } else { self.tree.send(signal, None) }
    }

    fn poll(&mut self) -> Vec<Event> {
        let has_ended =
            if self.is_stopping { self.tree.members().is_empty() } else { self.is_over };
        if !has_ended || std::mem::replace(&mut self.end_reported, true) {
            return Vec::new();
        }
        vec![Event::CommandEnded { exit: Exit::SUCCESS, nested_calls: false }, Event::AllGone]
    }

    async fn changed(&mut self) {
        tokio::select! {
            () = sleep(POLL_INTERVAL), if self.is_stopping => {}
            _ = self.exit.readable(), if !self.is_over => self.is_over = true,
            client = self.socket.accept() => match (client.is_trusted(), self.is_stopping || self.is_over) {
                (false, _) => client.answer(Reply::Denied),
                // A script that is being stopped may call `release` from a trap, and must not hang there.
                (true, true) => client.answer(Reply::Ended),
                (true, false) => (self.releaser, self.is_over) = (Some(client), true),
            },
        }
    }

    fn interpret(&self, signal: Signal, _: bool, inbox: &Inbox) -> Event {
        let by = format!("{} to the holder", signals::name(signal));
        if inbox.is_fatal(signal) { Event::Lock(Report::StopRequested(by)) } else { Event::Tick }
    }

    fn conclude(&mut self, reply: Reply) {
        if let Some(releaser) = self.releaser.take() {
            releaser.answer(reply);
        }
    }
}
