//! The event loop.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// Network calls and deadlines share one thread, on which nothing blocks.
pub fn block_on<T>(work: impl Future<Output = T>) -> io::Result<T> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_all().event_interval(1).max_io_events_per_tick(16).build()?;
    let result = runtime.block_on(work);
    // Dropping it would wait for a name lookup that hangs.
    std::mem::forget(runtime);
    Ok(result)
}

/// Lets the event loop wait until `source` can be read.
pub fn readable<T: AsFd + AsRawFd>(source: T) -> io::Result<AsyncFd<T>> {
    // SAFETY: by `AsFd`, the descriptor stays open for as long as `source` lives.
    Ok(unsafe { AsyncFd::register_with_interest(source, Interest::READABLE) }?)
}
