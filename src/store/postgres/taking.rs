//! Taking keys, and waiting in line for them.

use super::PRESENCE;
use super::client::{Client, Place};
use super::ids::LockId;
use super::polling::Polling;
use super::session::only;
use super::sql::{self, Lock, NOW};
use crate::model::{Mode, Result};
use crate::net::unless_silent;
use crate::store::{Line, Take};
use crate::sys::clock::Moment;
use std::time::Duration;

/// A blocked statement holds a snapshot, which an index build in the holder's job would wait for.
const SLICE: Duration = Duration::from_millis(500);

pub fn locks(client: &Client) -> impl Iterator<Item = Lock> {
    client.claim.keys.iter().map(|key| Lock { id: LockId::of(key), mode: client.claim.owner.mode })
}

pub async fn take(client: &mut Client, line: Line) -> Result<Take> {
    client.connect().await?;
    let (held, place) = (client.progress.held, client.progress.place);
    let wanted: Vec<_> = locks(client).skip(held).collect();
    // Otherwise we may still be waiting afterwards, and whoever is in line gets a waiter's lease.
    let is_sure = place.is_none_or(|place| place.has_lock);
    // Leaving the line wakes the next waiter. If it cannot get in anyway, the job starts first.
    let lingers = is_sure && wanted.len() == 1 && client.claim.owner.mode == Mode::Exclusive;
    let admit = |(index, lock): (usize, &Lock)| match place.filter(|_| index == 0) {
        None => {
            format!("CASE WHEN {} THEN {} ELSE false END", lock.line_is_empty(), lock.try_take())
        }
        Some(Place { ahead: Some(_), .. }) => "false".into(),
        Some(Place { ticket, .. }) => {
            let our_turn =
                if line == Line::CutIn { "true".into() } else { lock.nobody_has_cut_in() };
            let (take, leave) =
                (lock.try_take(), if lingers { "true".into() } else { lock.leave_line(ticket) });
            format!("CASE WHEN NOT {our_turn} THEN false WHEN {take} THEN {leave} ELSE false END")
        }
    };
    let is_old = format!("NOT {}", sql::server_is_young());
    // A transaction ID is the trace by which a holder that was cut off can tell that we came between.
    let leave_trace = "txid_current() IS NOT NULL".to_owned();
    let steps =
        [is_old].into_iter().chain(wanted.iter().enumerate().map(admit)).chain([leave_trace]);
    let attempt = format!("SELECT {} AS answer, {NOW}", sql::first_false(steps));
    let still_waiting =
        if is_sure { String::new() } else { wanted[0].shorten_lease_if_in_line(PRESENCE) };
    let answer = only(client.exchange_then(client.claim.ttl, &attempt, &still_waiting).await?)?;
    let taken = match answer.number::<usize>(0) {
        Some(0) => return client.finish().await.map(|()| Take::Restarting),
        Some(passed) => passed - 1,
        None => wanted.len(),
    };
    client.progress.held += taken;
    client.progress.place = place.filter(|_| taken == 0);
    client.progress.spent_ticket = place.filter(|_| taken > 0 && lingers).map(|place| place.ticket);
    let Some(&lock) = wanted.get(taken) else { return Ok(Take::Taken { fence: answer.time(1) }) };
    let place = if line == Line::StayOut { None } else { queue(client, lock, line).await? };
    Ok(Take::Busy { key: held + taken, place })
}

async fn queue(client: &mut Client, lock: Lock, line: Line) -> Result<Option<usize>> {
    let before = client.progress.place;
    let look = before
        .map_or_else(|| lock.join(line == Line::CutIn), |place| lock.look_ahead(place.ticket));
    // If someone has cut in ahead, the lock that our wait may have won is theirs.
    let give_back =
        before.filter(|place| place.ahead.is_none()).map_or(String::new(), |_| lock.give_back());
    let answer = only(client.exchange(PRESENCE, &format!("{give_back}; {look}")).await?)?;
    let (ahead, ticket) = (answer.number(0), before.map(|place| place.ticket).or(answer.number(2)));
    client.progress.place = ticket.map(|ticket| Place { ticket, ahead, has_lock: false });
    Ok(ticket.and(answer.number::<usize>(1)).map(|ahead| ahead + 1))
}

/// SQL that gives up a place in line that `take` left behind.
pub fn tidy_up(client: &mut Client) -> String {
    let spent = client.progress.spent_ticket.take().zip(locks(client).last());
    spent.map_or(String::new(), |(ticket, lock)| format!("SELECT {};", lock.leave_line(ticket)))
}

pub async fn wait(client: &mut Client, limit: Duration, polling: &Polling) -> Result<()> {
    let Some(lock) = locks(client).nth(client.progress.held) else { return Ok(()) };
    let until = Moment::now() + limit;
    while let Some(Place { ticket, ahead, .. }) = client.progress.place {
        let slice = until.remaining().min(SLICE);
        let blocked = match ahead {
            Some(ahead) => {
                format!("{}; {}", lock.wait_for_ticket(ahead, slice), lock.look_ahead(ticket))
            }
            None => format!("{}; {}", lock.wait_for_lock(slice), sql::WAIT_SUCCEEDED),
        };
        let answer =
            only(unless_silent(slice + PRESENCE, client.exchange(PRESENCE, &blocked)).await?)?;
        let has_lock = answer.is_true(0) && !matches!(lock.mode, Mode::Slots(_));
        client.progress.place = Some(Place { ticket, ahead: answer.number(0), has_lock });
        if answer.is_true(0) || until.remaining().is_zero() {
            return Ok(());
        }
    }
    let pause = polling.pause().min(limit);
    if client.progress.held == 0 {
        client.close().await;
    }
    tokio::time::sleep(if client.is_connected() { pause.min(SLICE) } else { pause }).await;
    Ok(())
}
