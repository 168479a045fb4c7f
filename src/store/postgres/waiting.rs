//! Waiting for a key: in the server's line, or for a place in it.
//!
//! Asking for a place costs the server a new backend. So those who find the line full queue on
//! their own host, and only the first of them keeps asking.

use super::advisory::Lock;
use super::client::{Client, Place, WAITER_LEASE};
use crate::model::{Key, Mode, Result};
use crate::net::unless_silent;
use crate::sys::clock::Moment;
use crate::sys::host_queue::HostQueue;
use std::time::Duration;
use tokio::time::{sleep, timeout};

/// A blocked statement holds a snapshot, which an index build in the holder's job would wait for.
const SLICE: Duration = Duration::from_millis(500);
/// Nothing wakes us when a lease ends.
const LEASE_POLL: Duration = Duration::from_millis(100);
/// A full line has work for about this long, and each request for a place slows it.
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
/// Through a pause longer than this, a waiter with no place keeps no connection.
const LONGEST_CONNECTED_PAUSE: Duration = Duration::from_millis(50);
/// How often the others ask, in case the first on their host is stuck.
const QUEUED_PAUSE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Waiter {
    queue: Option<HostQueue>,
    /// Since when we have been the one on this host that asks.
    asking_since: Option<Moment>,
}

impl Waiter {
    pub async fn wait(&mut self, client: &mut Client, limit: Duration) -> Result<()> {
        let Some(&lock) = client.locks().get(client.progress.held) else { return Ok(()) };
        match client.progress.place {
            Some(Place { ahead: None, .. }) if client.progress.is_behind_lease => {
                sleep(LEASE_POLL.min(limit)).await;
            }
            Some(_) => {
                client.begin_change().await?;
                wait_in_line(client, lock, limit).await.inspect_err(|_| client.abandon())?;
                client.end_change();
            }
            None if client.progress.held > 0 => sleep(self.pause().min(limit)).await,
            None => self.wait_for_place(client, lock, limit).await,
        }
        Ok(())
    }

    /// Lets the next waiter on this host ask for a place.
    pub fn stop_asking(&mut self) {
        *self = Self::default();
    }

    async fn wait_for_place(&mut self, client: &mut Client, lock: Lock, limit: Duration) {
        let queue = self.queue.get_or_insert_with(|| {
            let line = format!("{} {}", client.target, lock.id.raw());
            HostQueue::join(&format!("{:032x}", Key::digest(&line)))
        });
        if queue.has_one_ahead() {
            client.close().await;
            let _ = timeout(spread(QUEUED_PAUSE).min(limit), queue.advance()).await;
            return;
        }
        let pause = self.pause().min(limit);
        if pause > LONGEST_CONNECTED_PAUSE {
            client.close().await;
        }
        sleep(pause).await;
    }

    /// A pause adds a tenth to the wait so far.
    fn pause(&mut self) -> Duration {
        let waited = self.asking_since.get_or_insert_with(Moment::now).elapsed();
        spread(waited / 10).clamp(SHORTEST_PAUSE, SLICE)
    }
}

/// So that a crowd that came together does not ask together.
fn spread(pause: Duration) -> Duration {
    pause.mul_f64(0.5 + fastrand::f64())
}

async fn wait_in_line(client: &mut Client, lock: Lock, limit: Duration) -> Result<()> {
    let until = Moment::now() + limit;
    while let Some(Place { ticket, ahead, .. }) = client.progress.place {
        let slice = until.remaining().min(SLICE);
        let wait = match (ahead, lock.mode) {
            (Some(ahead), _) => {
                format!("{}; {}", lock.wait_for_ticket(ahead, slice), lock.look_ahead(ticket))
            }
            (None, Mode::Slots(slots)) => lock.wait_for_slot(slots, slice),
            (None, _) => lock.wait_for_lock(slice),
        };
        let rows =
            unless_silent(slice + WAITER_LEASE, client.exchange(WAITER_LEASE, &wait)).await?;
        let is_our_turn = ahead.is_none() && rows.one("waited")?.is_true(0);
        let has_lock = is_our_turn && !matches!(lock.mode, Mode::Slots(_));
        let ahead = rows.all("ahead").next().and_then(|row| row.number(0));
        client.progress.place = Some(Place { ticket, ahead, has_lock });
        if is_our_turn || until.remaining().is_zero() {
            break;
        }
    }
    Ok(())
}
