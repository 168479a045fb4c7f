//! What a command asks lockrun to do: the lock to take, and the work to protect with it.

use crate::lock::Request;
use crate::sys::process::{self, Pid};
use crate::sys::tree::Tree;
use crate::sys::{readable, signals};
use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

pub struct Plan {
    pub request: Request,
    pub work: Work,
    pub grace: Duration,
    pub max_runtime: Option<Duration>,
    pub wait_all: bool,
}

/// What the lock protects.
pub enum Work {
    Command(Vec<OsString>),
    /// Part of a script, after `acquire`.
    Section(Extent),
}

impl Work {
    /// Completes if the work ends while we still wait for the lock.
    pub(super) async fn ended_early(&self) {
        match self {
            Self::Section(extent) => extent.ended_early().await,
            Self::Command(_) => std::future::pending().await,
        }
    }
}

/// How far a section reaches, unless it is released first.
pub enum Extent {
    /// Until this process ends, when `exit` becomes readable.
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

    /// A span begins only once the lock is held, so for a span this never completes.
    async fn ended_early(&self) {
        if let Self::Process { exit, .. } = self
            && let Ok(exit) = readable(exit.as_fd())
            && exit.readable().await.is_ok()
        {
            return;
        }
        std::future::pending().await
    }
}
