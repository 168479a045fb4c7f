//! How long to keep at a call to a store.

use crate::model::{Error, ErrorKind, Result, duration};
use crate::sys::clock::Moment;
use std::time::Duration;
use tokio::time::{sleep, timeout};

pub const RETRY_PAUSE: Duration = Duration::from_millis(50);
/// Well inside the window in which a restarted server gives locks back.
const LONGEST_RETRY_PAUSE: Duration = Duration::from_millis(400);

/// The pause before the next try grows with the outage. Otherwise the connections of many holders
/// could stall the sentinels that are to end it.
pub fn retry_pause(failing_since: Moment) -> Duration {
    (failing_since.elapsed() / 10).clamp(RETRY_PAUSE, LONGEST_RETRY_PAUSE)
}

/// Gives the call up after `limit`.
pub async fn within<T>(limit: Duration, call: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(limit, call).await.unwrap_or_else(|_| {
        let limit = duration::exact(Duration::from_millis(limit.as_millis() as u64));
        Err(Error::down(format!("no answer within {limit}; check the server and the network")))
    })
}

/// For a call that blocks at the server, which should have answered by `limit`.
pub async fn unless_silent<T>(limit: Duration, call: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(limit, call).await.map_err(|_| Error::broken("the server fell silent"))?
}

/// Repeats a call that is safe to repeat, through a brief outage.
pub async fn persist<T>(limit: Duration, call: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    repeat(limit, &[ErrorKind::Broken, ErrorKind::Down], call).await
}

/// Repeats a call whose request or reply was lost, but does not wait for a store that is down.
pub async fn repeat_if_broken<T>(
    limit: Duration,
    call: impl AsyncFnMut() -> Result<T>,
) -> Result<T> {
    repeat(limit, &[ErrorKind::Broken], call).await
}

async fn repeat<T>(
    limit: Duration,
    after: &[ErrorKind],
    mut call: impl AsyncFnMut() -> Result<T>,
) -> Result<T> {
    let began = Moment::now();
    let until = began + limit;
    loop {
        match within(until.remaining(), call()).await {
            Err(error) if after.contains(&error.kind) && until.remaining() > RETRY_PAUSE * 2 => {
                sleep(retry_pause(began).min(until.remaining() / 2)).await
            }
            result => return result,
        }
    }
}
