//! What a cluster's nodes say about one another.

use super::pool::Pool;
use super::reply::{checked, parse};
use super::target::Target;
use crate::model::{Error, ErrorKind, Result};
use crate::net::{Endpoint, within};
use futures_util::stream::{FuturesUnordered, StreamExt};
use redis::{Value, cmd};
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::time::Duration;

/// How long the other primaries get to answer.
const TIMEOUT: Duration = Duration::from_secs(2);

pub const GRANT: &str = "ACL SETUSER name +cluster|slots +cluster|myid";

pub struct Shard {
    id: String,
    pub primary: Endpoint,
    pub replicas: Vec<Endpoint>,
    slots: Vec<RangeInclusive<u16>>,
}

/// One node's view of the cluster.
#[derive(Default)]
pub struct Layout {
    speaker_id: String,
    pub shards: Vec<Shard>,
}

impl Layout {
    /// The inner error is the node's refusal to say.
    pub async fn ask(pool: &mut Pool, node: &Endpoint) -> Result<Result<Self>> {
        let questions = ["SLOTS", "MYID"].map(|what| cmd("CLUSTER").arg(what).clone());
        let (replies, _) = pool.send(node, questions.into()).await?;
        match Self::read(replies, node) {
            Err(error) if error.kind != ErrorKind::Refused => Err(error),
            layout => Ok(layout),
        }
    }

    fn read(mut replies: Vec<Value>, speaker: &Endpoint) -> Result<Self> {
        let ranges: Vec<Vec<Value>> = parse(replies.remove(0))?;
        let speaker_id: String = parse(replies.remove(0))?;
        let read_node = |node: &Value| {
            let fields = node.as_sequence().and_then(|fields| fields.get(..3)).unwrap_or_default();
            let (host, port, id): (Option<String>, u16, String) =
                parse(Value::Array(fields.into()))?;
            // The address by which we reached a node may be the only one that works from here.
            let node = if id == speaker_id {
                speaker.clone()
            } else {
                endpoint(&host.unwrap_or_default(), port, speaker)
            };
            Result::Ok((id, node))
        };
        let mut shards: Vec<Shard> = Vec::new();
        for range in ranges {
            let [first, last, primary, replicas @ ..] = &range[..] else { continue };
            let (slots, (id, primary)) =
                (parse(first.clone())?..=parse(last.clone())?, read_node(primary)?);
            if let Some(shard) = shards.iter_mut().find(|shard| shard.id == id) {
                shard.slots.push(slots);
            } else {
                let replicas =
                    replicas.iter().map(|it| Ok(read_node(it)?.1)).collect::<Result<_>>()?;
                shards.push(Shard { id, primary, replicas, slots: vec![slots] });
            }
        }
        Ok(Self { speaker_id, shards })
    }

    pub fn shard_of(&self, slot: u16) -> Option<&Shard> {
        self.shards.iter().find(|shard| shard.slots.iter().any(|range| range.contains(&slot)))
    }

    pub fn nodes(&self) -> Vec<Endpoint> {
        self.shards.iter().flat_map(|it| it.replicas.iter().chain([&it.primary])).cloned().collect()
    }

    /// Whether most primaries say that the node whose view this is still has slots. A failover takes
    /// all of them away.
    pub async fn has_majority(&self, target: &Rc<Target>) -> bool {
        let agrees = async |shard: &Shard| {
            let ask = async { Self::ask(&mut Pool::new(target.clone()), &shard.primary).await? };
            let is_listed = |view: Self| view.shards.iter().any(|it| it.id == self.speaker_id);
            shard.id == self.speaker_id || within(TIMEOUT, ask).await.is_ok_and(is_listed)
        };
        if self.shards.iter().all(|shard| shard.id != self.speaker_id) {
            return false;
        }
        let needed = self.shards.len() / 2 + 1;
        let votes: FuturesUnordered<_> = self.shards.iter().map(agrees).collect();
        votes.filter(|&vote| std::future::ready(vote)).take(needed).count().await == needed
    }
}

/// Whether a node is part of a cluster, for a user who may not run CLUSTER. `None` if it will not say.
pub async fn is_member(pool: &mut Pool, node: &Endpoint) -> Result<Option<bool>> {
    let questions = vec![cmd("ASKING"), cmd("INFO").arg("cluster").clone()];
    let (mut replies, _) = pool.send(node, questions).await?;
    match checked(replies.remove(0)) {
        Err(error) if error.kind != ErrorKind::Refused => Err(error),
        Err(error) if error.lacks_grant => {
            Ok(parse::<String>(replies.remove(0)).ok().map(|it| it.contains("cluster_enabled:1")))
        }
        asking => Ok(Some(asking.is_ok())),
    }
}

/// Reads the `HOST:PORT` of a redirection.
pub fn redirection(address: &str, speaker: &Endpoint) -> Result<Endpoint> {
    let parts = address.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)));
    let invalid =
        || Error::refused(format!("the cluster names a node as {address}, which is no address"));
    parts.map(|(host, port)| endpoint(host, port, speaker)).ok_or_else(invalid)
}

/// No host means that of the node that said so.
fn endpoint(host: &str, port: u16, speaker: &Endpoint) -> Endpoint {
    match (host, speaker) {
        ("" | "?", Endpoint::Tcp(host, _)) => Endpoint::Tcp(host.clone(), port),
        _ => Endpoint::Tcp(host.to_owned(), port),
    }
}
