//! `lockrun stop`

use super::with_store::{ctrl_c, target_key, with_store};
use super::{Result, settings, success};
use crate::cli::{StopArgs, StoreArgs};
use crate::lock::stop;
use crate::model::outcome::{Kind, Outcome};
use crate::model::{Event, Micros};
use crate::net::within;
use crate::report::Reporter;
use std::time::Duration;

/// Longer than a renewal and the default grace together.
const OVERDUE: Duration = Duration::from_secs(15);

pub fn stop(args: StopArgs, outer: StoreArgs, reporter: &mut Reporter) -> Result {
    let settings = settings(args.store.or(outer))?;
    let key = target_key(&args.target, &settings, reporter)?
        .ok_or_else(|| Kind::Usage.because("no lock named; pass --key NAME"))?;
    let limit = settings.connect_timeout;
    with_store(&settings, Vec::new(), ctrl_c("the holder may still stop its job"), async |store| {
        let lock = within(limit, stop::look(store, &key)).await?;
        if lock.holders.is_empty() {
            return Ok(Outcome {
                message: Some(format!("nothing to stop: it is free on {}", settings.address)),
                ..success()
            });
        }
        if args.force {
            return within(limit, store.evict(&lock)).await.map(|()| success());
        }
        if let Some(foreign) = lock.holders.iter().find(|holder| holder.owner().is_none()) {
            return Ok(Kind::Busy.because(format!(
                "held by {foreign}, which cannot be asked to stop; --force removes the lock"
            )));
        }
        let mut stopping = std::pin::pin!(stop::stop(store, lock, limit));
        if let Ok(stopped) = tokio::time::timeout(OVERDUE, &mut stopping).await {
            return stopped.map(|()| success());
        }
        let message = "the holder has not gone yet; if its host is dead, the lock ends with its lease, or now with --force";
        reporter.event(&Event::Warning { message: message.into() }, Micros::local_now());
        stopping.await.map(|()| success())
    })
}
