//! Fixed leases: holds that last until a set time, with no process behind them.
//!
//! `prepare_leases` comes first, then `Locking::take`. A `write_lease` of revision 1 for each key
//! then makes the hold fixed. From there on any store may write it, and `Inspecting::look` reads it.
//! Until it ends, every `take` treats it as a holder, in its mode and its slot.

use crate::model::{Holding, Key, Result};
use async_trait::async_trait;

#[async_trait(?Send)]
pub trait Leasing {
    /// Fails, with the remedy, if the store could not keep a fixed lease.
    async fn prepare_leases(&mut self) -> Result<()>;

    /// Replaces the hold that has this token, if it is live and its revision is one lower, and says
    /// whether it did. An `until` that has passed removes the lease, and ends any `guard` of it.
    async fn write_lease(&mut self, key: &Key, lease: &Holding) -> Result<bool>;

    /// Keeps other software out for the claim's lease, which has this slot on each key, and never
    /// changes the lease. It takes the store's own locks if they are free, and otherwise does
    /// nothing. It is repeated within `Terms::renew_within`, and after `Locking::watch` has news.
    async fn guard(&mut self, slots: &[u16]) -> Result<()>;
}
