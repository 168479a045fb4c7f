//! Policy, written once for all stores: names, waiting, the lease, `--once` and `--rate`.

pub mod admission;
mod observer;
mod once;
mod other_users;
mod period;
mod rate;
mod rate_line;
mod record;
pub mod renewal;
mod request;
pub mod stop;

pub use observer::Observer;
pub use once::{Once, Success, last_success};
pub use period::Period;
pub use rate::Rate;
pub use request::{OnLost, Request, Wait};
