//! How the policy reports what it does.

use crate::model::{Event, Key};

/// Hears how a wait and a job are going.
pub trait Observer {
    /// Whether anyone wants events other than warnings.
    fn listens(&self) -> bool;
    fn shows_progress(&self) -> bool;
    fn tell(&self, event: Event);
    fn show_progress(&self, line: String);
    /// These are the keys that are really taken, which differ inside another hold.
    fn claiming(&self, keys: &[Key]);
}
