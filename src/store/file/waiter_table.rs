//! Who the waiters are. The order of the line itself is in the holder table.
//!
//! Each waiter locks one byte of `NAME.waiters`, and describes itself in the matching block.

use super::holder_table::{read_block, write_block};
use crate::model::{HolderInfo, Micros, Waiting};
use crate::sys::ranges::{self, Access};
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io;

/// In a longer line, the later waiters go unnamed.
const POSITIONS: u64 = 4096;
/// How many positions a waiter tries, which bounds the cost of joining a long line.
const TRIES: u64 = 64;

#[derive(Serialize, Deserialize)]
struct StoredWaiter {
    /// Lower is earlier in line.
    rank: u64,
    since: Micros,
    #[serde(flatten)]
    info: HolderInfo,
}

pub struct WaiterTable(pub File);

impl WaiterTable {
    /// The entry lasts until the table is dropped.
    pub fn add(&self, rank: u64, info: &HolderInfo) -> io::Result<()> {
        for position in (rank..rank + TRIES).map(|number| number % POSITIONS) {
            if ranges::try_set(&self.0, position..position + 1, Access::Exclusive)? {
                let waiter = StoredWaiter { rank, since: Micros::local_now(), info: info.clone() };
                return write_block(&self.0, position, &waiter);
            }
        }
        Ok(())
    }

    pub fn waiters(&self) -> io::Result<Vec<Waiting>> {
        let mut waiters: Vec<StoredWaiter> = Vec::new();
        for position in ranges::locked(&self.0, 0..POSITIONS)? {
            waiters.extend(read_block(&self.0, position.start)?);
        }
        waiters.sort_by_key(|waiter| (waiter.rank, waiter.since));
        Ok(waiters.into_iter().map(|it| Waiting { info: it.info, since: Some(it.since) }).collect())
    }
}
