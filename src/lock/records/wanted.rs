//! Which records a run asks for.

use super::once::Id;
use super::rate::Rate;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SkipIf {
    /// `--once` and `--once-per`
    EverSucceeded,
    /// `--if-changed`
    LatestSucceeded,
}

#[derive(Clone, Debug)]
pub struct Once {
    pub id: Id,
    pub skip_if: SkipIf,
    pub attempts: Option<u32>,
}

#[derive(Clone, Copy, Debug)]
pub struct History {
    pub keep: Duration,
    /// Nobody asked for it, so a store that does not grant it is not worth a warning.
    pub is_default: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Wanted {
    pub once: Option<Once>,
    pub rate: Option<Rate>,
    pub history: Option<History>,
}
