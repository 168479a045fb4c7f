//! Reaching a server: URLs, dialling, TLS and time limits.

mod dial;
pub mod keywords;
mod stagger;
mod timeout;
pub mod tls;
pub mod url;

pub use dial::{Driver, Endpoint, Stream};
pub use stagger::stagger;
pub use timeout::{RETRY_PAUSE, persist, repeat_if_broken, retry_pause, unless_silent, within};
