//! The SQL that takes locks and keeps the line. Only numbers go into it.
//!
//! `CASE` orders the steps, since nothing else promises an order. Operators and casts are kept off
//! the uncontended path: a new backend takes about 40 µs to look each one up.

use super::ids::{Block, LockId};
use crate::model::Mode;
use crate::store::RECLAIM_WINDOW;
use std::time::Duration;

/// Each place in line costs a connection.
const PLACES: u32 = 8;

/// In its binary form, which no setting changes and which needs no time zone loaded.
pub const NOW: &str = "encode(timestamptz_send(clock_timestamp()), 'hex')";

/// Changes whenever a transaction that has an ID ends, as that of every lockrun taking a lock does.
pub const TRACE: &str = "date_part('epoch', pg_postmaster_start_time()) || ' ' || txid_snapshot_xmax(txid_current_snapshot())";

pub fn server_is_young() -> String {
    let started_after = |seconds| {
        format!(
            "timestamptz_lt(timestamptz_mi_interval(clock_timestamp(), '{seconds}'), pg_postmaster_start_time())"
        )
    };
    // A start in the future means that the clock was set back.
    format!("({} AND NOT {})", started_after(RECLAIM_WINDOW.as_secs()), started_after(0))
}

/// The advisory locks of this database.
pub fn locks(condition: &str) -> String {
    format!(
        "pg_lock_status() WHERE locktype = 'advisory' AND {condition} \
         AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
    )
}

/// The SQL for one key, wanted in one mode.
#[derive(Clone, Copy)]
pub struct Lock {
    pub id: LockId,
    pub mode: Mode,
}

impl Lock {
    pub fn block(self) -> Block {
        Block::of(self.id)
    }

    fn shared(self) -> &'static str {
        if self.mode.is_shared() { "_shared" } else { "" }
    }

    /// True if it took the lock, and a slot where one is needed.
    pub fn try_take(self) -> String {
        let Self { id, mode } = self;
        let take = format!("pg_try_advisory_lock{}({id})", self.shared());
        let Mode::Slots(slots) = mode else { return take };
        let slot = self.any_slot(slots, "pg_try_advisory_lock");
        format!(
            "CASE WHEN NOT {take} THEN false WHEN {slot} THEN true ELSE NOT pg_advisory_unlock_shared({id}) END"
        )
    }

    fn any_slot(self, slots: u16, function: &str) -> String {
        let (class, first) = (self.block().class, self.block().first_slot());
        format!(
            "EXISTS (SELECT FROM generate_series({first}, {}) slot WHERE {function}({class}, slot))",
            first + i32::from(slots) - 1
        )
    }

    /// Does not read `pg_locks`, which briefly stops all locking on the server.
    pub fn line_is_empty(self) -> String {
        let (guard, line) = (self.block().guard(), self.block().line());
        format!(
            "CASE WHEN pg_advisory_lock({guard}) IS NULL THEN NULL \
             WHEN pg_try_advisory_lock({line}) THEN CASE WHEN pg_advisory_unlock({line}) THEN pg_advisory_unlock({guard}) END \
             ELSE NOT pg_advisory_unlock({guard}) END"
        )
    }

    fn tickets(self, before: i64) -> String {
        let (class, front) = (self.block().class, self.block().front());
        locks(&format!(
            "classid = '{class}' AND objid >= '{front}' AND objid < '{before}' AND objsubid = 2 AND mode = 'ShareLock' AND granted"
        ))
    }

    pub fn nobody_has_cut_in(self) -> String {
        format!("pg_try_advisory_xact_lock('{}', '{}')", self.block().class, self.block().front())
    }

    /// Answers with the ticket just ahead, and how many are ahead.
    pub fn look_ahead(self, ticket: i32) -> String {
        format!("SELECT max(objid) AS answer, count(*) FROM {}", self.tickets(ticket.into()))
    }

    /// Answers as `look_ahead` does, and then with our ticket, or null if the line is full.
    pub fn join(self, cut_in: bool) -> String {
        let block = self.block();
        let (class, front, guard, line) = (block.class, block.front(), block.guard(), block.line());
        let end = i64::from(front) + i64::from(Block::TICKETS);
        let ticket = match cut_in {
            true => format!("{front}"),
            false => format!(
                "CASE WHEN count(*) < {PLACES} THEN nullif(coalesce(max(objid)::int8, {front}) + 1, {end})::int4 END"
            ),
        };
        format!(
            "SELECT pg_advisory_lock({guard}); \
             SELECT ahead AS answer, waiters, ticket, pg_advisory_lock_shared({class}, ticket), \
               CASE WHEN ticket IS NOT NULL THEN pg_advisory_lock_shared({line}) END \
             FROM (SELECT max(objid) AS ahead, count(*) AS waiters, {ticket} AS ticket FROM {}) line; \
             SELECT pg_advisory_unlock({guard})",
            self.tickets(if cut_in { front.into() } else { end })
        )
    }

    /// Always true.
    pub fn leave_line(self, ticket: i32) -> String {
        format!(
            "pg_advisory_unlock_shared({}, {ticket}) AND pg_advisory_unlock_shared({})",
            self.block().class,
            self.block().line()
        )
    }

    pub fn shorten_lease_if_in_line(self, lease: Duration) -> String {
        format!(
            "SELECT set_config('idle_in_transaction_session_timeout', '{}', true) FROM pg_lock_status() WHERE {} AND pid = pg_backend_pid()",
            lease.as_millis(),
            self.block().line().condition()
        )
    }

    /// Undoes a `wait_for_lock` that succeeded.
    pub fn give_back(self) -> String {
        let ours = locks(&format!("{} AND pid = pg_backend_pid()", self.id.condition()));
        format!("SELECT pg_advisory_unlock{}({}) FROM {ours}", self.shared(), self.id)
    }

    pub fn wait_for_ticket(self, ticket: i32, limit: Duration) -> String {
        blocking(&format!("PERFORM pg_advisory_xact_lock({}, {ticket})", self.block().class), limit)
    }

    /// Keeps the lock if it gets it, so that other software that waits cannot starve us.
    pub fn wait_for_lock(self, limit: Duration) -> String {
        let Self { id, mode } = self;
        let steps = match mode {
            Mode::Exclusive | Mode::Shared => {
                format!("PERFORM pg_advisory_lock{}({id})", self.shared())
            }
            // There is no waiting for any one of several locks, so the first in line polls.
            Mode::Slots(slots) => format!(
                "PERFORM pg_advisory_lock_shared({id}); PERFORM pg_advisory_unlock_shared({id}); \
                 WHILE clock_timestamp() < statement_timestamp() + '{}ms' AND NOT {} LOOP PERFORM pg_sleep(0.005); END LOOP",
                limit.as_millis(),
                self.any_slot(slots, "pg_try_advisory_xact_lock")
            ),
        };
        blocking(&steps, limit)
    }
}

/// Asks whether the `blocking` just before it got through its steps.
pub const WAIT_SUCCEEDED: &str = "SELECT current_setting('lock_timeout') = '0' AS answer";

/// Catches the timeout, which the server would otherwise log as an error.
pub fn blocking(steps: &str, limit: Duration) -> String {
    format!(
        "SET LOCAL lock_timeout = {}; \
         DO $$ BEGIN {steps}; SET LOCAL lock_timeout = 0; EXCEPTION WHEN lock_not_available OR query_canceled THEN NULL; END $$",
        limit.as_millis().max(1)
    )
}

/// The index of the first condition that is false, or null. Later ones are not evaluated.
pub fn first_false(conditions: impl Iterator<Item = String>) -> String {
    let cases: String = conditions
        .enumerate()
        .map(|(index, condition)| format!(" WHEN NOT ({condition}) THEN {index}"))
        .collect();
    format!("CASE{cases} END")
}
