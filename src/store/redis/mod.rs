//! Locks in Redis or Valkey: a key set if absent, with an expiry and its holder's token.

mod client;
mod concerns;
mod connection;
mod keys;
mod mailbox;
mod nodes;
mod records;
mod replicas;
mod reply;
mod restart;
mod scripts;
mod sentinels;
mod survey;
mod target;
mod verdict;
mod waiter;

pub use target::Target;

use super::{
    Claim, Concern, Intent, Line, News, RECLAIM_WINDOW, RecordId, Release, Renewal, Store, Take,
};
use crate::model::{Error, Holder, Key, LockState, Micros, Result};
use async_trait::async_trait;
use client::Client;
use futures_util::future::LocalBoxFuture;
use keys::Keys;
use nodes::Nodes;
use redis::{FromRedisValue, Value};
use reply::parse;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;
use verdict::Verdict;
use waiter::Waiter;

pub struct RedisStore {
    claim: Claim,
    client: Client,
    /// The wait for mail, which goes on across renewals.
    mail: Option<LocalBoxFuture<'static, News>>,
    waiter: Option<Waiter>,
    since: Option<Micros>,
    /// Whether the user may not run INFO.
    ageless: bool,
    release_begun: bool,
}

impl RedisStore {
    pub fn new(target: Rc<Target>, claim: Claim) -> Self {
        let client = Client::new(Nodes::new(target), claim.ttl);
        Self {
            claim,
            client,
            mail: None,
            waiter: None,
            since: None,
            ageless: false,
            release_begun: false,
        }
    }

    /// Runs a script on each key from `first` on, all in one round trip.
    async fn on_keys<T: FromRedisValue>(
        &mut self,
        script: &str,
        first: usize,
        add: impl Fn(usize, &mut redis::Cmd),
    ) -> Result<Vec<T>> {
        let mut calls = Vec::new();
        let mut ages = HashMap::new();
        for index in first..self.claim.keys.len() {
            let mut call = scripts::call(script, &self.claim.keys[index], &self.claim);
            let node = self.client.nodes.node_of(&call.key);
            if self.ageless && !ages.contains_key(&node) {
                ages.insert(node.clone(), restart::age(&mut self.client, &call.key).await?);
            }
            add(
                index,
                call.command.arg(RECLAIM_WINDOW.as_secs()).arg(ages.get(&node).unwrap_or(&"")),
            );
            calls.push(call);
        }
        self.client.run(&calls).await?.into_iter().map(parse).collect()
    }

    /// Each key is tried only if the one before it is ours.
    async fn try_keys(&mut self, first: usize, line: Line) -> Result<Vec<Value>> {
        let manner = match line {
            Line::StayOut => "stay-out",
            Line::Join => "join",
            Line::CutIn => "cut-in",
        };
        let card = self.card();
        let locks: Vec<_> = self.claim.keys.iter().map(|key| Keys::of(key).lock).collect();
        let ticket =
            self.waiter.as_ref().map(|waiter| (waiter.key, waiter.place.ticket.to_string()));
        let presence = waiter::PRESENCE.as_millis() as u64;
        self.on_keys(scripts::TAKE, first, |index, command| {
            let ticket =
                ticket.as_ref().filter(|(key, _)| *key == index).map_or("", |(_, ticket)| ticket);
            let previous = if index > first { &locks[index - 1] } else { "" };
            command.arg(&card).arg(manner).arg(ticket).arg(presence).arg(previous);
        })
        .await
    }

    fn card(&self) -> String {
        serde_json::to_string(&self.claim.owner).unwrap_or_default()
    }
}

#[async_trait(?Send)]
impl Store for RedisStore {
    async fn take(&mut self, line: Line) -> Result<Take> {
        (self.since, self.release_begun) = (None, false);
        let (mut fence, mut replicas) = (Micros(0), Vec::new());
        while replicas.len() < self.claim.keys.len() {
            for reply in self.try_keys(replicas.len(), line).await? {
                match Verdict::read(reply)? {
                    Verdict::Taken { fence: time, replicas: count } => {
                        fence = fence.max(time);
                        replicas.push(count);
                    }
                    Verdict::Busy(place) => {
                        let (key, number) =
                            (replicas.len(), place.as_ref().and_then(|place| place.number));
                        self.client.nodes.follow_primary();
                        self.waiter = place.map(|place| Waiter { key, place });
                        return Ok(Take::Busy { key, place: number });
                    }
                    Verdict::Young => return Ok(Take::Restarting),
                    Verdict::Ageless => {
                        self.ageless = true;
                        break;
                    }
                    Verdict::Later => break,
                }
            }
        }
        replicas::reach(&mut self.client.nodes, &self.claim, &replicas).await?;
        self.client.nodes.follow_primary();
        (self.since, self.waiter) = (Some(fence), None);
        Ok(Take::Taken { fence })
    }

    async fn wait(&mut self, limit: Duration) -> Result<()> {
        let Some(waiter) = &self.waiter else { return Ok(()) };
        waiter.wait(&mut self.client.nodes, &self.claim, limit).await
    }

    async fn renew(&mut self) -> Result<Renewal> {
        let card = format!("{} {}", self.since.unwrap_or_default().0, self.card());
        let verdicts: Vec<String> =
            self.on_keys(scripts::RENEW, 0, |_, command| _ = command.arg(&card)).await?;
        let Some((verdict, key)) =
            verdicts.iter().zip(&self.claim.keys).find(|(verdict, _)| *verdict != "held")
        else {
            return Ok(Renewal::Held);
        };
        let lock = Keys::of(key).lock;
        match verdict.as_str() {
            "taken" => Ok(Renewal::Lost(format!("the key {lock} belongs to another holder now"))),
            "gone" => {
                Ok(Renewal::Lost(format!("the key {lock} was deleted or evicted, or had expired")))
            }
            _ => {
                self.ageless = true;
                Err(Error::broken("the server no longer tells its age"))
            }
        }
    }

    async fn watch(&mut self) -> News {
        let nodes = &mut self.client.nodes;
        let mail = self.mail.get_or_insert_with(|| {
            Box::pin(mailbox::next(nodes.fresh(), self.claim.owner.token.clone()))
        });
        let news = tokio::select! {
            news = mail => news,
            () = nodes.disconnected() => return News::Doubt,
        };
        self.mail = None;
        news
    }

    async fn release(&mut self) -> Result<Release> {
        let retried = std::mem::replace(&mut self.release_begun, true);
        self.client.may_have_repeated.set(retried);
        // Only a missing key calls for the server's age, so that is asked afterwards.
        let ageless = std::mem::take(&mut self.ageless);
        let released = self.on_keys::<bool>(scripts::RELEASE, 0, |_, _| {}).await;
        self.ageless = ageless;
        let missing =
            released?.iter().position(|held| !held).map(|index| self.claim.keys[index].clone());
        (self.waiter, self.mail) = (None, None);
        // After a repeat, it may be our own first try that removed the key.
        let Some(key) =
            missing.filter(|_| self.since.take().is_some() && !self.client.may_have_repeated.get())
        else {
            return Ok(Release::Released);
        };
        let restarted =
            ageless && restart::age(&mut self.client, &Keys::of(&key).lock).await? == "young";
        Ok(if restarted { Release::Released } else { Release::Lost(key) })
    }

    async fn survey(&mut self, key: Option<&Key>) -> Result<Vec<LockState>> {
        match key {
            Some(key) => Ok(vec![survey::one(&mut self.client, &self.claim, key).await?]),
            None => survey::all(&mut self.client, &self.claim).await,
        }
    }

    async fn ask_to_stop(&mut self, _: &Key, holder: &Holder) -> Result<()> {
        mailbox::post(&mut self.client, holder, mailbox::STOP).await
    }

    async fn is_asked_to_stop(&mut self) -> Result<bool> {
        mailbox::has_stop(&mut self.client, &self.claim.owner.token).await
    }

    async fn evict(&mut self, lock: &LockState) -> Result<()> {
        // Not through `Client::run`: a repeat would evict the next holder.
        let evicted =
            self.client.nodes.run(&[scripts::call(scripts::EVICT, &lock.key, &self.claim)]).await?;
        evicted.into_iter().try_for_each(parse::<()>)?;
        for holder in &lock.holders {
            mailbox::post(&mut self.client, holder, mailbox::LOOK).await?;
        }
        Ok(())
    }

    async fn read(&mut self, id: &RecordId, _: Intent) -> Result<(Option<String>, Micros)> {
        records::read(&mut self.client, id).await
    }

    async fn swap(&mut self, id: &RecordId, old: Option<&str>, new: &str) -> Result<bool> {
        records::swap(&mut self.client, id, old, new).await
    }

    async fn concerns(&mut self) -> Result<Vec<Concern>> {
        concerns::find(&mut self.client).await
    }
}
