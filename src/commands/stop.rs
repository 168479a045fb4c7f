//! `lockrun stop`

use super::finish::{Result, success};
use super::with_store::{ctrl_c, required_key, settings, with_store};
use crate::cli::{StopArgs, StoreArgs};
use crate::lock::fixed::{self, FixedLease};
use crate::lock::stop;
use crate::model::outcome::{Kind, Outcome};
use crate::model::{Event, Holder, Key, Micros, duration};
use crate::net::within;
use crate::report::Reporter;
use crate::store::{Address, Detail};
use std::time::Duration;
use tokio::time::{Instant, timeout};

/// Longer than a renewal and the default grace together.
const OVERDUE: Duration = Duration::from_secs(15);
const REDRAW: Duration = Duration::from_millis(500);

pub fn stop(args: StopArgs, outer: StoreArgs, reporter: &mut Reporter) -> Result {
    let settings = settings(args.store.or(outer))?;
    let key = required_key(&args.target, &settings, reporter)?;
    let limit = settings.connect_timeout;
    with_store(&settings, Vec::new(), ctrl_c("the holder may still stop its job"), async |store| {
        let lock = within(limit, stop::look(store, &key, Detail::Holders)).await?;
        if lock.holders.is_empty() {
            return Ok(Outcome {
                message: Some(format!("nothing to stop: it is free on {}", settings.address)),
                ..success()
            });
        }
        if args.force {
            return within(limit, store.evict(&lock)).await.map(|()| success());
        }
        if let Some(foreign) = lock.holders.iter().find(|holder| holder.holding().is_none()) {
            let remedy = match (&settings.address, &key) {
                (Address::File(_), Key::Raw(_)) => "end that process instead",
                _ => "--force removes the lock",
            };
            return Ok(Kind::Busy.because(format!(
                "held by {}, which cannot be asked to stop; {remedy}",
                foreign.describe(lock.now)
            )));
        }
        let awaited = match &lock.holders[..] {
            [Holder::Lockrun(holder)] => format!("pid {} on {}", holder.info.pid, holder.info.host),
            holders => format!("{} holders", holders.len()),
        };
        let stopping = async {
            within(limit, stop::ask_to_stop(store, &key, lock.holdings())).await?;
            let leases: Vec<_> = FixedLease::all_in(&lock).collect();
            let leases = within(limit, fixed::with_companions(store, &leases)).await?;
            fixed::end(store, &leases, limit).await?;
            stop::stop(store, &lock, limit).await
        };
        with_progress(stopping, &awaited, reporter).await.map(|()| success())
    })
}

async fn with_progress<T>(
    stopping: impl Future<Output = T>,
    awaited: &str,
    reporter: &mut Reporter,
) -> T {
    let (mut stopping, began) = (std::pin::pin!(stopping), Instant::now());
    let mut overdue = Some(
        "the holder has not gone yet; if its host is dead, the lock ends with its lease, or now with --force",
    );
    loop {
        if let Ok(result) = timeout(REDRAW, &mut stopping).await {
            return result;
        }
        if let Some(message) = overdue.take_if(|_| began.elapsed() >= OVERDUE) {
            reporter.event(&Event::Warning { message: message.into() }, Micros::local_now());
        }
        if reporter.audience().progress {
            let waited = duration::rough(began.elapsed());
            reporter
                .progress(&format!("waited {waited} for {awaited} to stop, or its lease to end"));
        }
    }
}
