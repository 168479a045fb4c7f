//! A connection that stays inside a transaction for as long as it has locks.
//!
//! The open transaction pins a pooled connection to us, and lets the server enforce a lease with
//! `idle_in_transaction_session_timeout`. Each exchange ends in `COMMIT AND CHAIN`, so that the
//! transaction stays young and holds up neither vacuum nor an index build.

use super::connection::Connection;
use super::label;
use crate::model::{Error, Micros, Result};
use crate::store::{Claim, PgScope};
use std::str::FromStr;
use std::time::Duration;
use tokio_postgres::SimpleQueryRow;

/// A commit ends transaction-level locks, so session-level ones carry them across each exchange.
const TO_SESSION: &str = "SELECT CASE
  WHEN objsubid = 1 AND mode = 'ShareLock' THEN pg_advisory_lock_shared(classid::int8 << 32 | objid::int8)
  WHEN objsubid = 1 THEN pg_advisory_lock(classid::int8 << 32 | objid::int8)
  WHEN mode = 'ShareLock' THEN pg_advisory_lock_shared(classid::int4, objid::int4)
  ELSE pg_advisory_lock(classid::int4, objid::int4) END
  FROM pg_lock_status() WHERE locktype = 'advisory' AND pid = pg_backend_pid();";

pub struct Session {
    pub connection: Connection,
    in_transaction: bool,
}

/// A row whose first column is called `answer`.
pub struct Answer(SimpleQueryRow);

impl Answer {
    pub fn text(&self, column: usize) -> Option<&str> {
        self.0.try_get(column).ok().flatten()
    }

    pub fn is_true(&self, column: usize) -> bool {
        self.text(column) == Some("t")
    }

    pub fn number<T: FromStr>(&self, column: usize) -> Option<T> {
        self.text(column)?.parse().ok()
    }

    /// Reads `sql::NOW`, which counts from the year 2000.
    pub fn time(&self, column: usize) -> Micros {
        const YEAR_2000: Duration = Duration::from_secs(946_684_800);
        let micros = self.text(column).and_then(|hex| u64::from_str_radix(hex, 16).ok());
        Micros(micros.unwrap_or(0)) + YEAR_2000
    }
}

impl Session {
    pub fn new(connection: Connection) -> Self {
        Self { connection, in_transaction: false }
    }

    /// Commits `body` and runs `after`, in one round trip. The server then waits `lease` for more.
    /// After an error the session must be dropped.
    pub async fn exchange(
        &mut self,
        claim: &Claim,
        since: Option<Micros>,
        lease: Duration,
        body: &str,
        after: &str,
    ) -> Result<Vec<Answer>> {
        // LOCAL, so that nothing is left on a pooled connection.
        let mut settings = format!(
            "SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = 0; \
             SET LOCAL idle_in_transaction_session_timeout = {}; SET LOCAL application_name = '{}';",
            lease.as_millis(),
            label::application_name(claim, since)
        );
        if self.connection.version >= 17 {
            settings += " SET LOCAL transaction_timeout = 0;";
        }
        let to_xact = || {
            TO_SESSION.replace("advisory_lock", "advisory_xact_lock")
                + " SELECT pg_advisory_unlock_all()"
        };
        let (carry, settle) = if claim.pg_scope == PgScope::Xact {
            (TO_SESSION, to_xact())
        } else {
            ("", String::new())
        };
        let begin = match std::mem::replace(&mut self.in_transaction, true) {
            true => carry.to_owned(),
            false => format!("BEGIN ISOLATION LEVEL READ COMMITTED, READ WRITE; {settings}"),
        };
        // Without the savepoint, a failed statement would undo the lease and leave the locks.
        let comment = label::comment(claim);
        let sql = format!(
            "{comment} {begin} SAVEPOINT lockrun; {body}; RELEASE lockrun; COMMIT AND CHAIN; {settings} {after}; {settle}"
        );
        let rows = self.connection.query(&sql).await?;
        Ok(rows.into_iter().filter(|row| row.columns()[0].name() == "answer").map(Answer).collect())
    }

    /// Lets go of every lock, and of a pooled connection.
    pub async fn finish(&mut self) -> Result<()> {
        if self.in_transaction {
            self.connection.query("SELECT pg_advisory_unlock_all(); COMMIT").await?;
            self.in_transaction = false;
        }
        Ok(())
    }
}

pub fn only(answers: Vec<Answer>) -> Result<Answer> {
    answers.into_iter().next().ok_or_else(|| Error::refused("the server gave no answer"))
}
