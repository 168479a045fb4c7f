//! Running a job so that it and its lock end together.
//!
//! The `front` is the process that the caller sees. The `keeper`, its child in a process group of
//! its own, holds the lock and is the job's parent. Each stops the job if the other dies, and they
//! share their descriptors, so the lock outlives either.

mod child;
mod decide;
pub mod door;
mod echo;
mod ending;
pub mod front;
mod group;
mod inbox;
mod interruption;
mod keeper;
mod link;
mod nesting;
mod parting;
mod section;
mod supervisor;
mod witness;

pub use section::Extent;

use crate::lock::Request;
use std::ffi::OsString;
use std::time::Duration;

/// What the lock protects.
pub enum Work {
    Command(Vec<OsString>),
    /// Part of a script, after `acquire`.
    Section(Extent),
}

impl Work {
    /// Returns if there is nothing left to protect.
    async fn is_moot(&self) {
        match self {
            Self::Section(extent) => extent.has_passed().await,
            Self::Command(_) => std::future::pending().await,
        }
    }
}

pub struct Plan {
    pub request: Request,
    pub work: Work,
    pub grace: Duration,
    pub max_runtime: Option<Duration>,
    pub wait_all: bool,
}
