//! From asking for a lock to being allowed to start the job.

use super::rate_line::RateLine;
use super::{Request, Wait, other_users, stop};
use crate::lock::Observer;
use crate::model;
use crate::model::outcome::{Kind, Outcome};
use crate::model::{Error, ErrorKind, Event, Key, Lease, LockState, Micros, duration};
use crate::net::{RETRY_PAUSE, within};
use crate::store::{Line, Renewal, Store, Take};
use crate::sys::clock::Moment;
use std::time::Duration;
use tokio::time::sleep;

const LONGEST_RETRY_PAUSE: Duration = Duration::from_millis(500);
/// Repeats of a request whose reply was lost, even with no `--wait`.
const REPEATS: u32 = 3;
/// How often a wait looks at the holder, when it has a reason to.
const LOOK_EVERY: Duration = Duration::from_secs(1);

pub struct Admitted {
    pub fence: Micros,
    pub lease: Lease,
}

pub struct Admission<'a> {
    store: &'a mut dyn Store,
    request: &'a Request,
    /// The keys that the store was opened for. In a nested call they are not the request's.
    keys: &'a [Key],
    observer: &'a dyn Observer,
    rate_line: RateLine,
    began: Moment,
    /// Failed attempts since the store last answered.
    failures: u32,
    has_waited: bool,
}

type Verdict = Result<Admitted, Outcome>;

impl<'a> Admission<'a> {
    pub fn new(
        store: &'a mut dyn Store,
        request: &'a Request,
        keys: &'a [Key],
        observer: &'a dyn Observer,
        began: Moment,
    ) -> Self {
        Self {
            store,
            request,
            keys,
            observer,
            rate_line: RateLine::default(),
            began,
            failures: 0,
            has_waited: false,
        }
    }

    /// Whatever the verdict, the caller must release the store.
    pub async fn run(mut self) -> Verdict {
        loop {
            let error = match self.step().await {
                Ok(Some(verdict)) => {
                    self.rate_line.leave().await;
                    return verdict;
                }
                Ok(None) => continue,
                Err(error) => error,
            };
            self.failures += 1;
            let repeat = error.kind == ErrorKind::Broken && self.failures <= REPEATS;
            if !repeat && (error.kind == ErrorKind::Refused || self.time_left().is_zero()) {
                return Err(Outcome::unavailable(&self.request.address, error));
            }
            self.announce_wait(&format!("waiting for {}: {error}", self.request.address));
            let pause = (RETRY_PAUSE * self.failures).min(LONGEST_RETRY_PAUSE);
            sleep(pause.min(self.time_left().max(RETRY_PAUSE))).await;
        }
    }

    async fn step(&mut self) -> model::Result<Option<Verdict>> {
        let line = match self.request.wait {
            Wait::No => Line::StayOut,
            _ if self.request.replace => Line::CutIn,
            _ => Line::Join,
        };
        let lease = Lease { sent: Moment::now(), ttl: self.request.claim.ttl };
        match within(self.patience(), self.store.take(line)).await? {
            Take::Taken { fence } => self.start(fence, lease).await,
            Take::Busy { key, place } => {
                self.failures = 0;
                self.wait_for(key, place).await
            }
            Take::Restarting => {
                self.announce_wait(
                    "the store has just started, and first gives locks back to their holders",
                );
                sleep(RETRY_PAUSE).await;
                Ok(None)
            }
        }
    }

    async fn wait_for(
        &mut self,
        index: usize,
        place: Option<usize>,
    ) -> model::Result<Option<Verdict>> {
        let (key, holds_some, mut limit) = (&self.keys[index], index > 0, self.time_left());
        if limit.is_zero() {
            let state = self.look(key).await.map_or("held".into(), |state| self.describe(&state));
            return Ok(Some(Err(self.refusal(&state))));
        }
        if holds_some && within(self.patience(), self.store.is_asked_to_stop()).await? {
            let cause = format!(
                "`lockrun stop` or --replace ended the wait for {key}, so no job was started"
            );
            return Ok(Some(Err(Kind::Stopped.because(cause))));
        }
        let keeps_looking = self.request.replace || self.observer.shows_progress();
        if keeps_looking || !self.has_waited && self.observer.listens() {
            let state = self.look(key).await?;
            if self.request.replace {
                within(self.patience(), stop::ask_holders_to_stop(self.store, &state)).await?;
            }
            let place = place.map_or(String::new(), |place| format!("place {place} in line, "));
            self.announce_wait(&format!("{place}{}", self.describe(&state)));
        }
        if keeps_looking || holds_some {
            limit = limit.min(LOOK_EVERY);
        }
        if let Some(renewal) = self.rate_line.keep_place().await {
            limit = limit.min(renewal);
        }
        self.has_waited = true;
        self.store.wait(limit).await.map(|()| None)
    }

    async fn start(&mut self, fence: Micros, lease: Lease) -> model::Result<Option<Verdict>> {
        let (request, limit) = (self.request, self.request.claim.connect_timeout);
        if let Some(once) = &request.once {
            other_users::refuse_their_success(&request.address, once, &request.claim.keys)?;
        }
        if let Some(once) = &request.once
            && let Some(success) = within(limit, once.done(self.store, &request.claim.keys)).await?
        {
            if let Some(message) = other_users::warning_about_skip(&request.address) {
                self.observer.tell(Event::Warning { message });
            }
            let earlier = format!(
                "skipped: \"{}\" already succeeded at {} on {}",
                success.id, success.at, success.host
            );
            return Ok(Some(Err(Kind::Skipped.because(earlier))));
        }
        if let Some(rate) = request.rate
            && let Some(delay) = within(limit, rate.charge(self.store, &request.claim.keys)).await?
        {
            let used_up = format!(
                "the rate of {rate} is used up for another {}",
                duration::rough(delay + Duration::from_millis(999))
            );
            if self.time_left().is_zero() {
                return Ok(Some(Err(self.refusal(&used_up))));
            }
            within(limit, self.store.release()).await?;
            self.announce_wait(&used_up);
            let limit = if self.observer.shows_progress() { LOOK_EVERY } else { Duration::MAX };
            self.rate_line.wait(request, delay, limit.min(self.time_left())).await?;
            return Ok(None);
        }
        let lease = self.freshen(lease).await?;
        Ok(Some(Ok(Admitted { fence, lease })))
    }

    /// Connecting and reading records may have used up much of a short lease.
    async fn freshen(&mut self, lease: Lease) -> model::Result<Lease> {
        if !self.store.expires() || Moment::now() < lease.stale_at() {
            return Ok(lease);
        }
        let lease = Lease { sent: Moment::now(), ..lease };
        match within(lease.stale_at().remaining(), self.store.renew()).await {
            Ok(Renewal::Held | Renewal::StopRequested) => Ok(lease),
            Ok(_) => Err(Error::broken("the lock ended before the job could start")),
            Err(error) => Err(Error::new(
                error.kind,
                format!("{error}; the store may be too slow for this --ttl"),
            )),
        }
    }

    async fn look(&mut self, key: &Key) -> model::Result<LockState> {
        within(self.patience(), stop::look(self.store, key)).await
    }

    fn describe(&self, state: &LockState) -> String {
        if self.keys.len() > 1 { format!("{} is {state}", state.key) } else { state.to_string() }
    }

    fn refusal(&self, cause: &str) -> Outcome {
        match self.request.wait {
            Wait::For(limit) => Kind::Timeout
                .because(format!("timed out after {}: {cause}", duration::exact(limit))),
            _ => Kind::Busy.because(format!("busy: {cause}; pass --wait to wait")),
        }
    }

    fn announce_wait(&mut self, reason: &str) {
        if !std::mem::replace(&mut self.has_waited, true) {
            self.observer.tell(Event::Waiting { reason: reason.into() });
        }
        if self.observer.shows_progress() {
            self.observer.show_progress(format!(
                "waited {}, {reason}",
                duration::rough(self.began.elapsed())
            ));
        }
    }

    fn time_left(&self) -> Duration {
        match self.request.wait {
            Wait::No => Duration::ZERO,
            Wait::For(limit) => limit.saturating_sub(self.began.elapsed()),
            Wait::Forever => Duration::from_secs(86_400),
        }
    }

    /// The first attempt gets the whole connect timeout. Later ones end soon after the wait does.
    fn patience(&self) -> Duration {
        let whole = self.request.claim.connect_timeout;
        if self.has_waited && self.request.wait != Wait::No {
            whole.min(self.time_left() + LOOK_EVERY)
        } else {
            whole
        }
    }
}
