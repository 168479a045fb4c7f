//! Who holds a lock and who waits for it.
//!
//! A seat or a place in line is a lock on a byte of the board, so the kernel frees it the moment
//! its process dies. The file's content only describes the holders.

use crate::model::{Holder, HolderInfo, Key, Micros, Mode};
use crate::sys::ranges::{self, Access};
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

/// Slots are the odd seats, and other holders take the even ones.
const SEATS: Range<u64> = 0..1 << 20;
/// Those who cut in share this byte, which is ahead of every ticket.
const FRONT: u64 = 1 << 32;
const TICKETS: Range<u64> = FRONT + 1..1 << 62;
const CARD_SIZE: u64 = 4096;

/// One line of JSON at `CARD_SIZE` times the seat.
#[derive(Serialize, Deserialize)]
struct Card {
    key: Key,
    since: Micros,
    #[serde(flatten)]
    owner: HolderInfo,
}

#[derive(Clone, Copy)]
pub struct Ticket(u64);

pub struct Board(pub File);

impl Board {
    /// False if all the slots are taken.
    pub fn sit(&self, key: &Key, owner: &HolderInfo) -> io::Result<bool> {
        let seats = match owner.mode {
            Mode::Slots(slots) => 1..2 * u64::from(slots),
            Mode::Exclusive | Mode::Shared => SEATS,
        };
        for seat in seats.step_by(2) {
            if ranges::try_set(&self.0, seat..seat + 1, Access::Exclusive)? {
                let mut card = serde_json::to_vec(&Card {
                    key: key.clone(),
                    since: Micros::local_now(),
                    owner: owner.clone(),
                })?;
                card.push(b'\n');
                // A full disk must not keep the job that cleans it from running.
                let _ = self.0.write_all_at(&card, seat * CARD_SIZE);
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn join(&self) -> io::Result<Ticket> {
        loop {
            let next =
                ranges::locked(&self.0, TICKETS)?.last().map_or(TICKETS.start, |last| last.end);
            if next == TICKETS.end {
                return Err(io::Error::other("another program has locked its board"));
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

    /// Blocks until the earlier tickets are gone. These requests overlap, so the kernel chains them
    /// and wakes one at a time.
    pub fn wait_for_turn(&self, ticket: Ticket) -> io::Result<()> {
        ranges::wait_to_own(&self.0, TICKETS.start..ticket.0 + 1)
    }

    pub fn leave_line(&self) -> io::Result<()> {
        ranges::try_set(&self.0, FRONT..TICKETS.end, Access::Unlocked).map(drop)
    }

    pub fn leave(&self) -> io::Result<()> {
        ranges::try_set(&self.0, SEATS.start..TICKETS.end, Access::Unlocked).map(drop)
    }

    pub fn try_own_whole(&self) -> io::Result<bool> {
        ranges::try_set(&self.0, SEATS.start..TICKETS.end, Access::Exclusive)
    }

    /// Leaves out a holder that has yet to write its card.
    pub fn holders(&self) -> io::Result<Vec<(Key, Holder)>> {
        let mut holders = Vec::new();
        for seat in ranges::locked(&self.0, SEATS)? {
            let mut bytes = [0; CARD_SIZE as usize];
            self.0.read_at(&mut bytes, seat.start * CARD_SIZE)?;
            if let Some(Ok(Card { key, since, owner })) =
                serde_json::Deserializer::from_slice(&bytes).into_iter().next()
            {
                holders.push((key, Holder::lockrun(owner, since, Micros::local_now())));
            }
        }
        Ok(holders)
    }
}
