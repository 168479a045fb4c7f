//! Policy, written once for all stores: names, waiting, the lease, `--once` and `--rate`.

pub mod admission;
mod key;
mod lease;
mod once;
mod period;
mod rate;
mod rate_line;
mod record;
pub mod renewal;
mod request;
pub mod steering;

pub use key::Key;
pub use lease::Lease;
pub use once::{Once, Success, last_success};
pub use period::Period;
pub use rate::Rate;
pub use request::{Mode, OnLost, Request, Wait};
