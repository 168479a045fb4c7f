//! What the user typed.

mod args;
pub(crate) mod completions;
mod errors;

pub(crate) use args::*;
pub use args::{Cli, REFERENCE};
pub use errors::one_line;
