//! Waiting in line, at about four commands a second. The script runs only when there is news.

use super::keys::Keys;
use super::nodes::{Call, Nodes};
use super::reply::{checked, parse};
use super::verdict::Place;
use crate::model::Result;
use crate::net::unless_silent;
use crate::store::Claim;
use crate::sys::clock::Moment;
use redis::{Cmd, FromRedisValue, Value, cmd};
use std::time::Duration;

/// How long a silent waiter keeps its place.
pub const PRESENCE: Duration = Duration::from_millis(1500);
const NAP: Duration = Duration::from_secs(1);
/// The nap when no release will ring the bell.
const SHORT_NAP: Duration = Duration::from_millis(100);
/// The line's own expiry is put off by `take`, so a wait returns well before that.
const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// What PTTL says of a key that does not exist.
const GONE: i64 = -2;
const SILENCE: Duration = Duration::from_secs(3);

pub struct Waiter {
    /// Which of the claim's keys is busy.
    pub key: usize,
    pub place: Place,
}

impl Waiter {
    pub async fn wait(&self, nodes: &mut Nodes, claim: &Claim, limit: Duration) -> Result<()> {
        let (keys, token) = (Keys::of(&claim.keys[self.key]), &claim.owner.token);
        // The earlier keys are renewed by `take` too.
        let renewal = if self.key > 0 { claim.ttl / 4 } else { Duration::MAX };
        let patience =
            self.place.patience.map_or(Duration::MAX, |patience| patience.max(SHORT_NAP));
        let mut until = Moment::now() + limit.min(renewal).min(patience).min(LONGEST_WAIT);
        let mut has_napped = false;
        loop {
            let quiet_for = match self.look(nodes, &keys, token).await? {
                Some(quiet_for) => quiet_for,
                None if has_napped => return Ok(()),
                // While a slot is moving, every look finds news.
                None => {
                    until = until.min(Moment::now() + SHORT_NAP);
                    SHORT_NAP
                }
            };
            has_napped = true;
            // A timeout of zero would mean none.
            let nap = until.remaining().min(quiet_for).clamp(Duration::from_millis(2), NAP);
            let pop = cmd("BLPOP")
                .arg(keys.beside(&format!("bell:{token}")))
                .arg(nap.as_secs_f64())
                .clone();
            let (rung,): (Value,) = run(nodes, &keys, [pop], nap).await?;
            if rung != Value::Nil || until.remaining().is_zero() {
                return Ok(());
            }
        }
    }

    /// Shows a sign of life. Returns how long the waiter ahead, or else the lock, is sure to last;
    /// or `None` if that has gone, or our place is not what it was.
    async fn look(&self, nodes: &mut Nodes, keys: &Keys, token: &str) -> Result<Option<Duration>> {
        let Place { ticket, ahead, .. } = &self.place;
        let presence = |token: &str| keys.beside(&format!("waiter:{token}"));
        let commands = [
            cmd("PEXPIRE").arg(presence(token)).arg(PRESENCE.as_millis() as u64).clone(),
            cmd("ZREVRANGEBYSCORE")
                .arg(keys.beside("line"))
                .arg(ticket)
                .arg(0)
                .arg(("LIMIT", 0, 2))
                .clone(),
            cmd("PTTL").arg(ahead.as_deref().map_or(keys.lock.clone(), presence)).clone(),
        ];
        let (present, line, expiry): (bool, Vec<String>, i64) =
            run(nodes, keys, commands, Duration::ZERO).await?;
        let is_in_place = line.iter().eq([token].into_iter().chain(ahead.as_deref()));
        Ok((present && is_in_place && expiry != GONE)
            .then(|| u64::try_from(expiry).map_or(NAP, Duration::from_millis)))
    }
}

async fn run<T: FromRedisValue, const COUNT: usize>(
    nodes: &mut Nodes,
    keys: &Keys,
    commands: [Cmd; COUNT],
    blocks_for: Duration,
) -> Result<T> {
    let calls = commands.map(|command| Call { key: keys.lock.clone(), command });
    let replies = unless_silent(blocks_for + SILENCE, nodes.run(&calls)).await?;
    parse(Value::Array(replies.into_iter().map(checked).collect::<Result<_>>()?))
}
