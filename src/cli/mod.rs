//! What the user typed.

mod args;
pub(crate) mod completions;
mod errors;
mod history_args;
mod shared_args;
mod signal;

pub(crate) use args::*;
pub use args::{Cli, REFERENCE};
pub use errors::one_line;
pub(crate) use history_args::*;
pub(crate) use shared_args::*;
