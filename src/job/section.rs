//! What `acquire` protects: a process that lockrun did not start, or a span of time.

use super::decide::{Event, Target};
use super::door::{Caller, Door, Verdict};
use super::inbox::Inbox;
use super::supervisor::Job;
use crate::lock::renewal::Report;
use crate::sys::clock::Moment;
use crate::sys::process::{self, Pid};
use crate::sys::signals::{self, SIGKILL, SIGTERM, Signal};
use crate::sys::tree::Tree;
use crate::sys::{Exit, readable};
use async_trait::async_trait;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;
use tokio::io::unix::AsyncFd;
use tokio::time::sleep;

/// These processes are not our children, so no signal tells of their end.
const LOOK_EVERY: Duration = Duration::from_millis(10);

/// How far a section reaches, unless it is released first.
pub enum Extent {
    /// To the end of this process, of which `exit` tells.
    Process {
        pid: Pid,
        exit: OwnedFd,
    },
    Span(Duration),
}

impl Extent {
    /// Fails unless we may stop the process.
    pub fn of_process(pid: Pid) -> io::Result<Self> {
        signals::send(pid, 0)?;
        Ok(Self::Process { pid, exit: process::watch(pid)? })
    }

    /// The processes to stop if the lock is lost.
    pub(super) fn tree(&self, front: Pid) -> Tree {
        match self {
            Self::Process { pid, .. } => Tree::rooted_at(*pid, front),
            Self::Span(_) => Tree::default(),
        }
    }

    /// For use before the lock is held, when a span has yet to begin.
    pub(super) async fn has_passed(&self) {
        if let Self::Process { exit, .. } = self
            && let Ok(exit) = readable(exit.as_fd())
            && exit.readable().await.is_ok()
        {
            return;
        }
        std::future::pending().await
    }
}

enum End {
    Exit(AsyncFd<OwnedFd>),
    Time(Moment),
}

pub struct Section {
    door: Door,
    end: End,
    tree: Tree,
    releaser: Option<Caller>,
    is_over: bool,
    is_stopping: bool,
    has_told: bool,
}

impl Section {
    pub fn new(extent: &Extent, door: Door, front: Pid) -> io::Result<Self> {
        let end = match extent {
            Extent::Process { exit, .. } => End::Exit(readable(exit.try_clone()?)?),
            Extent::Span(span) => End::Time(Moment::now() + *span),
        };
        Ok(Self {
            door,
            end,
            tree: extent.tree(front),
            releaser: None,
            is_over: false,
            is_stopping: false,
            has_told: false,
        })
    }
}

#[async_trait(?Send)]
impl Job for Section {
    fn send(&mut self, _: Target, signal: Signal) -> Option<Pid> {
        self.is_stopping |= matches!(signal, SIGTERM | SIGKILL);
        // What a script does after its section is not ours to stop.
        if self.has_told { None } else { self.tree.send(signal, None) }
    }

    fn poll(&mut self) -> Vec<Event> {
        let has_ended =
            if self.is_stopping { self.tree.members().is_empty() } else { self.is_over };
        if !has_ended || std::mem::replace(&mut self.has_told, true) {
            return Vec::new();
        }
        vec![Event::CommandEnded { exit: Exit::SUCCESS, guests: false }, Event::AllGone]
    }

    async fn stirred(&mut self) {
        let end = async {
            match &self.end {
                End::Exit(process) => drop(process.readable().await),
                End::Time(at) => sleep(at.remaining()).await,
            }
        };
        tokio::select! {
            () = sleep(LOOK_EVERY), if self.is_stopping => {}
            () = end, if !self.is_over => self.is_over = true,
            caller = self.door.next_caller() => match (caller.is_trusted(), self.is_stopping || self.is_over) {
                (false, _) => caller.answer(Verdict::Denied),
                // A script that is being stopped may call `release` from a trap, and must not hang there.
                (true, true) => caller.answer(Verdict::Lapsed),
                (true, false) => (self.releaser, self.is_over) = (Some(caller), true),
            },
        }
    }

    fn interpret(&self, signal: Signal, _: bool, inbox: &Inbox) -> Event {
        if inbox.is_fatal(signal) { Event::Lock(Report::StopRequested) } else { Event::Tick }
    }

    fn conclude(&mut self, verdict: Verdict) {
        if let Some(releaser) = self.releaser.take() {
            releaser.answer(verdict);
        }
    }
}
