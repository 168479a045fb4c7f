//! Who holds a lock and who waits for it.
//!
//! Each holder and each waiter locks one byte of the table's file, so the kernel removes it the
//! moment its process dies. The file's content only describes the holders.

use crate::model::{Holder, HolderInfo, Key, Micros, Mode};
use crate::sys::ranges::{self, Access};
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

/// The holders' bytes. `--slots` holders take the odd ones, and all others the even ones.
const POSITIONS: Range<u64> = 0..1 << 20;
/// Those who cut in share this byte, which is ahead of every ticket.
const FRONT: u64 = 1 << 32;
const TICKETS: Range<u64> = FRONT + 1..1 << 62;
const INFO_SIZE: u64 = 4096;
/// A line of up to this length is cheap to count.
const SHORT_LINE: u64 = 32;

/// One line of JSON at `INFO_SIZE` times the position.
#[derive(Serialize, Deserialize)]
pub struct StoredInfo {
    pub key: Key,
    pub since: Micros,
    #[serde(flatten)]
    pub owner: HolderInfo,
}

#[derive(Clone, Copy)]
pub struct Ticket(u64);

pub struct HolderTable(pub File);

impl HolderTable {
    /// The holder's position, or `None` if all the slots are taken.
    pub fn add_holder(&self, mode: Mode) -> io::Result<Option<u64>> {
        let positions = match mode {
            Mode::Slots(slots) => 1..2 * u64::from(slots),
            Mode::Exclusive | Mode::Shared => POSITIONS,
        };
        for position in positions.step_by(2) {
            if ranges::try_set(&self.0, position..position + 1, Access::Exclusive)? {
                return Ok(Some(position));
            }
        }
        Ok(None)
    }

    pub fn write_info(&self, position: u64, info: &StoredInfo) -> io::Result<()> {
        let mut line = serde_json::to_vec(info)?;
        line.push(b'\n');
        self.0.write_all_at(&line, position * INFO_SIZE)
    }

    pub fn join(&self) -> io::Result<Ticket> {
        loop {
            let next = ranges::end_of_last(&self.0, TICKETS)?;
            if next == TICKETS.end {
                return Err(io::Error::other("another program has locked its .board file"));
            }
            if ranges::try_set(&self.0, next..next + 1, Access::Exclusive)? {
                return Ok(Ticket(next));
            }
        }
    }

    pub fn cut_in(&self) -> io::Result<()> {
        ranges::try_set(&self.0, FRONT..FRONT + 1, Access::Shared).map(drop)
    }

    pub fn has_cut_in(&self) -> io::Result<bool> {
        Ok(ranges::any_locked(&self.0, FRONT..FRONT + 1)?.is_some())
    }

    /// Without a ticket, everyone in line is ahead.
    pub fn anyone_ahead(&self, ticket: Option<Ticket>) -> io::Result<bool> {
        Ok(ranges::any_locked(&self.0, FRONT..ticket.map_or(TICKETS.end, |ticket| ticket.0))?
            .is_some())
    }

    pub fn count_ahead(&self, ticket: Option<Ticket>) -> io::Result<usize> {
        Ok(ranges::locked(&self.0, FRONT..ticket.map_or(TICKETS.end, |ticket| ticket.0))?.len())
    }

    /// Counting a long line is slow, so there this includes waiters that have given up.
    pub fn estimate_ahead(&self, ticket: Ticket) -> io::Result<usize> {
        match ranges::any_locked(&self.0, TICKETS.start..ticket.0)? {
            Some(oldest) if ticket.0 - oldest.start > SHORT_LINE => {
                Ok((ticket.0 - oldest.end + 1) as usize)
            }
            _ => self.count_ahead(Some(ticket)),
        }
    }

    /// Blocks until the earlier tickets are gone. It waits for one ticket at a time, the nearest:
    /// if the waiters' requests overlapped, the kernel would wake them all whenever one left.
    pub fn wait_for_turn(&self, ticket: Ticket) -> io::Result<()> {
        loop {
            let end = ranges::end_of_last(&self.0, TICKETS.start..ticket.0)?;
            if end == TICKETS.start {
                return Ok(());
            }
            ranges::wait_to_own(&self.0, end - 1..end)?;
            ranges::try_set(&self.0, end - 1..end, Access::Unlocked)?;
        }
    }

    pub fn leave_line(&self) -> io::Result<()> {
        ranges::try_set(&self.0, FRONT..TICKETS.end, Access::Unlocked).map(drop)
    }

    pub fn leave(&self) -> io::Result<()> {
        ranges::try_set(&self.0, POSITIONS.start..TICKETS.end, Access::Unlocked).map(drop)
    }

    pub fn try_own_whole(&self) -> io::Result<bool> {
        ranges::try_set(&self.0, POSITIONS.start..TICKETS.end, Access::Exclusive)
    }

    pub fn has_holder(&self) -> io::Result<bool> {
        Ok(ranges::any_locked(&self.0, POSITIONS)?.is_some())
    }

    /// Leaves out a holder that has yet to write its info.
    pub fn holders(&self) -> io::Result<Vec<(Key, Holder)>> {
        let mut holders = Vec::new();
        for position in ranges::locked(&self.0, POSITIONS)? {
            let mut bytes = [0; INFO_SIZE as usize];
            self.0.read_at(&mut bytes, position.start * INFO_SIZE)?;
            if let Some(Ok(StoredInfo { key, since, owner })) =
                serde_json::Deserializer::from_slice(&bytes).into_iter().next()
            {
                holders.push((key, Holder::lockrun(owner, since, Micros::local_now())));
            }
        }
        Ok(holders)
    }
}
