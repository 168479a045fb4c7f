//! Policy, written once for all stores: waiting, the lease, fixed leases and records.

pub mod admission;
mod brief_hold;
pub mod fixed;
pub mod history;
mod hold;
mod observer;
mod owner;
pub mod records;
pub mod release;
pub mod renewal;
mod request;
mod side_lock;
pub mod stop;
#[cfg(test)]
mod tests;
mod waiting;

pub use brief_hold::{leave, take_briefly};
pub use hold::{Hold, RELEASE_TIMEOUT};
pub use observer::Observer;
pub use request::{OnLost, Precedence, Request, Wait};
pub use side_lock::is_internal;
