//! Running a job so that it and its lock end together.
//!
//! The `front` is the process that the caller sees. The `keeper`, its child in a process group of
//! its own, holds the lock and is the job's parent. Each stops the job if the other dies, and they
//! share their descriptors, so the lock outlives either.

mod child;
mod decide;
pub mod door;
mod ending;
pub mod front;
mod inbox;
mod interruption;
mod keeper;
mod link;
mod nesting;
mod section;
mod supervisor;
mod witness;

use crate::lock::Request;
use crate::sys::process::Pid;
use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

/// What the lock protects.
pub enum Work {
    Command(Vec<OsString>),
    /// Part of a process that is already running, and what tells of its end.
    Section(Pid, OwnedFd),
    /// Whatever happens until this much time has passed.
    Span(Duration),
}

impl Work {
    /// Returns if there is nothing left to protect.
    async fn is_moot(&self) {
        if let Self::Section(_, exit) = self
            && let Ok(exit) = crate::sys::readable(exit.as_fd())
            && exit.readable().await.is_ok()
        {
            return;
        }
        std::future::pending().await
    }
}

pub struct Plan {
    pub request: Request,
    pub work: Work,
    pub grace: Duration,
    pub max_runtime: Option<Duration>,
    pub wait_all: bool,
}

/// Network calls and deadlines share one thread, on which nothing blocks.
pub fn block_on<T>(work: impl Future<Output = T>) -> std::io::Result<T> {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().event_interval(1).build()?;
    let result = runtime.block_on(work);
    // Dropping it would wait for a name lookup that hangs.
    std::mem::forget(runtime);
    Ok(result)
}
