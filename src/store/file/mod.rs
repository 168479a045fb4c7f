//! Locks on local files: `flock(2)` on `NAME.lock`, with holders and waiters on `NAME.board`.

mod directory;
mod draft;
mod entry;
mod failure;
mod holder_table;
mod other_users;
mod records;
mod status;
mod stop_requests;
mod sweep;

pub use directory::{Location, normalise_raw};

use super::{Claim, Concern, Intent, Line, News, RecordId, Release, Renewal, Store, Take};
use crate::model::{Error, Holder, Key, LockState, Micros, Result};
use crate::store::wakeup::{self, Wakeup};
use async_trait::async_trait;
use directory::Directory;
use entry::{Attempt, Entry};
use failure::failed;
use other_users::UntrustedRecord;
use records::Records;
use std::time::Duration;
use stop_requests::StopRequests;

pub struct FileStore {
    location: Location,
    claim: Claim,
    /// One for each key.
    held: Vec<Option<Entry>>,
    /// The first key that is not held.
    wanted: Option<(usize, Entry)>,
    wakeup: Option<Wakeup>,
    /// Whether this run added files, and so must remove idle ones.
    added_files: bool,
    stop_requests: StopRequests,
    records: Option<Records>,
    /// Whether the caller has asked who holds the lock, and so may be showing our place in line.
    shows_place: bool,
}

/// The kind of record that the users of `local` show each other.
const SUCCESSES: &str = "once";

impl Location {
    /// With a `file://` directory there are none: its users share one record.
    pub fn successes_of_other_users(&self, key: &Key) -> Result<Vec<UntrustedRecord>> {
        if !self.is_local() {
            return Ok(Vec::new());
        }
        other_users::records(self, &records::name(key, SUCCESSES))
    }
}

impl FileStore {
    pub fn new(location: Location, claim: Claim) -> Self {
        Self {
            location,
            held: claim.keys.iter().map(|_| None).collect(),
            claim,
            wanted: None,
            wakeup: None,
            added_files: false,
            stop_requests: StopRequests::default(),
            records: None,
            shows_place: false,
        }
    }

    /// Found on first use, because a run without records needs no home directory.
    fn records(&mut self) -> Result<&mut Records> {
        Ok(match &mut self.records {
            Some(records) => records,
            unset => unset.insert(Records::new(self.location.of_records()?)),
        })
    }

    fn first_missing(&self) -> Option<usize> {
        self.held
            .iter()
            .position(|entry| entry.as_ref().is_none_or(|entry| entry.replaced_path().is_some()))
    }
}

#[async_trait(?Send)]
impl Store for FileStore {
    async fn take(&mut self, line: Line) -> Result<Take> {
        let mut missing = self.first_missing();
        while let Some(index) = missing {
            // To wait while holding a later key could deadlock.
            let end = if line == Line::StayOut { index + 1 } else { self.held.len() };
            self.held[index..end].fill_with(|| None);
            let key = &self.claim.keys[index];
            let mut entry = match self.wanted.take() {
                Some((wanted, entry)) if wanted == index => entry,
                _ => Entry::open(&self.location, key, self.claim.owner.mode)?,
            };
            self.added_files |= entry.is_new();
            match entry
                .attempt(key, &self.claim.owner, line)
                .map_err(failed("lock", entry.path()))?
            {
                Attempt::Taken => self.held[index] = Some(entry),
                Attempt::Replaced => {}
                Attempt::Busy => {
                    let place = entry
                        .place(line, self.shows_place)
                        .map_err(failed("lock", entry.path()))?;
                    self.wanted = Some((index, entry));
                    return Ok(Take::Busy { key: index, place });
                }
            }
            missing = self.held.iter().position(Option::is_none);
        }
        Ok(Take::Taken { fence: Micros::local_now() })
    }

    async fn wait(&mut self, limit: Duration) -> Result<()> {
        let Some((_, entry)) = &mut self.wanted else { return Ok(()) };
        entry.wait(limit).await.map_err(failed("wait for", entry.path()))
    }

    async fn renew(&mut self) -> Result<Renewal> {
        self.held.iter_mut().flatten().for_each(Entry::refresh);
        if let Some(lost) = self.first_missing() {
            let path = self.held[lost].as_ref().and_then(Entry::replaced_path);
            let file = path.map_or("its file".into(), |path| path.display().to_string());
            return Ok(Renewal::Lost(format!("{file} was removed or replaced")));
        }
        Ok(if self.is_asked_to_stop().await? { Renewal::StopRequested } else { Renewal::Held })
    }

    async fn watch(&mut self) -> News {
        match &self.wakeup {
            Some(wakeup) => wakeup.received().await,
            // A wakeup sent before we listened is lost, so the caller must renew once to check.
            None => self.wakeup = Some(Wakeup::listen(&self.claim.owner.token)),
        }
        News::Doubt
    }

    async fn release(&mut self) -> Result<Release> {
        let lost = self.first_missing().map(|lost| self.claim.keys[lost].clone());
        self.held.fill_with(|| None);
        self.wanted = None;
        Ok(lost.map_or(Release::Released, Release::Lost))
    }

    async fn close(&mut self) {
        self.records = None;
        self.stop_requests.clear(&self.location);
        if self.added_files
            && let Ok(Some(directory)) = Directory::open(&self.location)
        {
            sweep::idle_files(&directory, &self.claim.keys);
        }
    }

    fn expires(&self) -> bool {
        false
    }

    async fn survey(&mut self, key: Option<&Key>) -> Result<Vec<LockState>> {
        self.shows_place = true;
        let directory = Directory::open(&self.location)?;
        match (key, directory) {
            (Some(key), directory) => Ok(vec![status::one(directory.as_ref(), key)?]),
            (None, Some(directory)) => status::all(&directory),
            (None, None) => Ok(Vec::new()),
        }
    }

    async fn ask_to_stop(&mut self, _: &Key, holder: &Holder) -> Result<()> {
        holder.owner().map_or(Ok(()), |owner| self.stop_requests.make(&self.location, owner))
    }

    async fn is_asked_to_stop(&mut self) -> Result<bool> {
        Ok(self.stop_requests.has_one_for(&self.location, &self.claim.owner))
    }

    async fn evict(&mut self, lock: &LockState) -> Result<()> {
        if let Key::Raw(path) = &lock.key {
            return Err(Error::refused(format!(
                "only deleting {path} would remove its lock, and that file is not lockrun's; end the holder instead"
            )));
        }
        let directory = Directory::create(&self.location)?;
        for name in [directory::lock_name(&lock.key), directory::table_name(&lock.key)] {
            directory.remove(&name)?;
        }
        lock.holders.iter().filter_map(Holder::owner).for_each(|owner| wakeup::send(&owner.token));
        Ok(())
    }

    async fn read(&mut self, id: &RecordId, intent: Intent) -> Result<(Option<String>, Micros)> {
        let (name, records) = (records::name(&id.key, &id.kind), self.records()?);
        if intent == Intent::Change {
            records.reserve(&name)?;
        }
        Ok((records.read(&name).await?, Micros::local_now()))
    }

    async fn swap(&mut self, id: &RecordId, old: Option<&str>, new: &str) -> Result<bool> {
        let name = records::name(&id.key, &id.kind);
        let swapped = self.records()?.swap(&name, old, new).await?;
        if swapped && self.location.is_local() && id.kind == SUCCESSES {
            // The success is recorded. Without the copy, only other users do not learn of it.
            let _ = other_users::publish_copy(&self.location, &name, new);
        }
        Ok(swapped)
    }

    async fn concerns(&mut self) -> Result<Vec<Concern>> {
        let host = Concern::new(
            "These locks exclude only processes on this host.",
            "For several hosts, set url to a Redis or PostgreSQL server.",
        );
        let records =
            self.records().and_then(|records| records.reserve("doctor")).err().map(|error| {
                Concern::new(
                    format!("--once and --rate would fail: {error}."),
                    "Make that directory writable by this user, with room on its disk.",
                )
            });
        Ok([host].into_iter().chain(records).collect())
    }
}
