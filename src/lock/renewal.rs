//! Keeping a lock while its job runs.
//!
//! Nothing here decides the job's fate. It reports, and the supervisor's deadlines run whether or
//! not a report arrives.

use super::OnLost;
use crate::model;
use crate::model::Lease;
use crate::net::{RETRY_PAUSE, within};
use crate::store::{Line, News, Renewal, Store, Take};
use crate::sys::clock::Moment;
use std::convert::Infallible;
use std::time::Duration;
use tokio::time::sleep;

const RETRY_PAUSE_WHEN_LOST: Duration = Duration::from_millis(500);
/// For the first try on a new connection. It doubles with each failure.
const RECONNECT_PATIENCE: Duration = Duration::from_millis(250);

#[derive(Clone, Debug)]
pub enum Report {
    Renewed(Lease),
    /// Held again, after a gap in which another may have held it.
    Retaken(Lease),
    /// The lock is free this instant, but may yet be got back with nobody in between.
    Dropped,
    Lost(String),
    /// A renewal got no answer either way.
    Trouble(String),
    StopRequested,
}

pub async fn keep(
    store: &mut dyn Store,
    mut lease: Lease,
    on_lost: OnLost,
    report: impl Fn(Report),
) -> Infallible {
    let next_renewal = |store: &dyn Store, lease: Lease| {
        lease.renew_at().min(lease.sent + store.longest_silence().min(lease.ttl))
    };
    let mut due = next_renewal(store, lease);
    let (mut patience, mut is_lost) = (lease.ttl, false);
    loop {
        tokio::select! {
            biased;
            news = store.watch() => match news {
                News::Doubt => {}
                News::StopRequested => {
                    report(Report::StopRequested);
                    continue;
                }
                News::Dropped => {
                    report(Report::Dropped);
                    patience = RECONNECT_PATIENCE;
                    // Lets the supervisor freeze the job before anything else happens.
                    tokio::task::yield_now().await;
                }
            },
            () = sleep(due.remaining()) => {}
        }
        let attempt = Lease { sent: Moment::now(), ..lease };
        let takes_back = on_lost == OnLost::Continue
            && (is_lost || store.expires() && attempt.sent > lease.kill_at());
        let answer = within(patience, async {
            if takes_back { take_back(store).await } else { store.renew().await }
        })
        .await;
        is_lost = matches!(answer, Ok(Renewal::Lost(_))) || is_lost && answer.is_err();
        match answer {
            Ok(Renewal::Lost(reason)) => report(Report::Lost(reason)),
            Err(error) => {
                report(Report::Trouble(error.to_string()));
                patience = (patience * 2).min(lease.ttl);
            }
            Ok(held) => {
                report(if held == Renewal::Retaken {
                    Report::Retaken(attempt)
                } else {
                    Report::Renewed(attempt)
                });
                if held == Renewal::StopRequested {
                    report(Report::StopRequested);
                }
                (lease, patience) = (attempt, lease.ttl);
                due = next_renewal(store, lease);
                continue;
            }
        }
        let hopeless = is_lost || Moment::now() > lease.kill_at();
        due = Moment::now()
            + if hopeless { RETRY_PAUSE_WHEN_LOST.min(lease.ttl / 4) } else { RETRY_PAUSE };
    }
}

async fn take_back(store: &mut dyn Store) -> model::Result<Renewal> {
    Ok(match store.take(Line::StayOut).await? {
        Take::Taken { .. } => Renewal::Retaken,
        Take::Busy { .. } | Take::Restarting => {
            // For the keys that are still ours.
            store.renew().await?;
            Renewal::Lost("another holder has it".into())
        }
    })
}
