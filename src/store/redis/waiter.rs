//! Waiting in line, at about three commands a second.

use super::keys::Keys;
use super::nodes::{Call, Nodes};
use super::reply::parse;
use super::verdict::Place;
use crate::store::patience::unless_silent;
use crate::store::{Claim, Result};
use crate::sys::clock::Moment;
use redis::{Cmd, Value, cmd};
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
        let keys = Keys::of(&claim.keys[self.key]);
        let [bell, presence] =
            ["bell", "waiter"].map(|kind| keys.beside(&format!("{kind}:{}", claim.owner.token)));
        let mut run = async |nap: Duration, commands: Vec<Cmd>| {
            let calls: Vec<_> = commands
                .into_iter()
                .map(|command| Call { key: keys.lock.clone(), command })
                .collect();
            unless_silent(nap + SILENCE, nodes.run(&calls)).await
        };
        // The earlier keys are renewed by `take` too.
        let renewal = if self.key > 0 { claim.ttl / 4 } else { Duration::MAX };
        let patience =
            self.place.patience.map_or(Duration::MAX, |patience| patience.max(SHORT_NAP));
        let mut until = Moment::now() + limit.min(renewal).min(patience).min(LONGEST_WAIT);
        let mut has_napped = false;
        loop {
            let check = vec![
                cmd("PEXPIRE").arg(&presence).arg(PRESENCE.as_millis() as u64).clone(),
                cmd("PTTL").arg(&self.place.watched).clone(),
            ];
            let (present, expiry): (bool, i64) =
                parse(Value::Array(run(Duration::ZERO, check).await?))?;
            if !present || expiry == GONE {
                if has_napped {
                    return Ok(());
                }
                until = until.min(Moment::now() + SHORT_NAP);
            }
            has_napped = true;
            let expiry = u64::try_from(expiry).map_or(NAP, Duration::from_millis);
            // A timeout of zero would mean none.
            let nap = until.remaining().min(expiry).clamp(Duration::from_millis(2), NAP);
            let rung = run(nap, vec![cmd("BLPOP").arg(&bell).arg(nap.as_secs_f64()).clone()])
                .await?
                .remove(0);
            if parse::<Value>(rung)? != Value::Nil || until.remaining().is_zero() {
                return Ok(());
            }
        }
    }
}
