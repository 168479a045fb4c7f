//! Looking up hosts and users. Both calls block.
//!
//! A statically linked glibc can crash when nsswitch.conf makes it load a module such as
//! `nss_systemd`, so that build never calls NSS.

pub mod passwd;
#[cfg_attr(all(target_env = "gnu", target_feature = "crt-static"), path = "without_nss.rs")]
mod system;

pub use system::{account, host};
