//! What `acquire` protects: a process that lockrun did not start, or a span of time.

use super::control_socket::{Client, ControlSocket, Reply};
use super::decide::{Event, Target};
use super::inbox::Inbox;
use super::plan::Extent;
use super::supervisor::Job;
use crate::lock::renewal::Report;
use crate::sys::clock::Moment;
use crate::sys::process::Pid;
use crate::sys::signals::{SIGKILL, SIGTERM, Signal};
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

enum End {
    Exit(AsyncFd<OwnedFd>),
    Time(Moment),
}

pub struct Section {
    socket: ControlSocket,
    end: End,
    tree: Tree,
    releaser: Option<Client>,
    is_over: bool,
    is_stopping: bool,
    end_reported: bool,
}

impl Section {
    pub fn new(extent: &Extent, socket: ControlSocket, front: Pid) -> io::Result<Self> {
        let end = match extent {
            Extent::Process { exit, .. } => End::Exit(readable(exit.try_clone()?)?),
            Extent::Span(span) => End::Time(Moment::now() + *span),
        };
        Ok(Self {
            socket,
            end,
            tree: extent.tree(front),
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
        self.is_stopping |= matches!(signal, SIGTERM | SIGKILL);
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
        let end = async {
            match &self.end {
                End::Exit(process) => drop(process.readable().await),
                End::Time(at) => sleep(at.remaining()).await,
            }
        };
        tokio::select! {
            () = sleep(POLL_INTERVAL), if self.is_stopping => {}
            () = end, if !self.is_over => self.is_over = true,
            client = self.socket.accept() => match (client.is_trusted(), self.is_stopping || self.is_over) {
                (false, _) => client.answer(Reply::Denied),
                // A script that is being stopped may call `release` from a trap, and must not hang there.
                (true, true) => client.answer(Reply::Ended),
                (true, false) => (self.releaser, self.is_over) = (Some(client), true),
            },
        }
    }

    fn interpret(&self, signal: Signal, _: bool, inbox: &Inbox) -> Event {
        if inbox.is_fatal(signal) { Event::Lock(Report::StopRequested) } else { Event::Tick }
    }

    fn conclude(&mut self, reply: Reply) {
        if let Some(releaser) = self.releaser.take() {
            releaser.answer(reply);
        }
    }
}
