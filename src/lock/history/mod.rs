//! Reading what ran, and forgetting it. `records` does the writing.

pub mod forget;
mod past;
mod read;
mod stored;

pub use past::{Past, State, Succeeded, Timeline};
pub use read::{Depth, Overview, last_success, of_all, of_key};
