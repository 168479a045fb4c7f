//! Getting each command to the right server: through Sentinel, a cluster's redirections, or a
//! demoted primary.

use super::connection::Connection;
use super::reply::{REPLICA, checked, error_text, parse};
use super::sentinels::Sentinels;
use super::target::Target;
use crate::model::{Error, Result};
use crate::net::Endpoint;
use futures_util::future::select_all;
use redis::{Cmd, InfoDict, Value, cmd};
use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

const MOST_HOPS: usize = 8;

/// A command and the key that decides where it goes.
#[derive(Clone)]
pub struct Call {
    pub key: String,
    pub command: Cmd,
}

/// What has been learnt about the servers. It outlives the connections.
#[derive(Clone, Default)]
struct Map {
    /// Where a key goes unless it has been redirected.
    home: Option<Endpoint>,
    routes: HashMap<String, Endpoint>,
    /// All nodes of the cluster, to ask when the known ones fail. Copies of the map share them.
    spares: Rc<RefCell<Vec<Endpoint>>>,
    /// Set once a primary has answered. From then on, a replica means that there was a failover.
    follows_primary: bool,
}

pub struct Nodes {
    target: Rc<Target>,
    map: Map,
    connections: HashMap<Endpoint, Connection>,
    sentinels: Sentinels,
}

impl Nodes {
    pub fn new(target: Rc<Target>) -> Self {
        Self {
            target,
            map: Map::default(),
            connections: HashMap::new(),
            sentinels: Sentinels::default(),
        }
    }

    /// The same knowledge, with no connections yet.
    pub fn fresh(&self) -> Self {
        Self { map: self.map.clone(), ..Self::new(self.target.clone()) }
    }

    /// Like `fresh`, but starting over: from any node of the cluster, or else from the URL.
    pub fn elsewhere(&self) -> Self {
        let mut nodes = self.fresh();
        // Slow sentinels must be waited for, yet dead ones must not keep us from the primary.
        if self.target.service.is_none() || fastrand::bool() {
            nodes.map.home = fastrand::choice(self.map.spares.borrow().iter()).cloned();
            nodes.map.routes.clear();
        }
        nodes
    }

    pub fn target(&self) -> &Target {
        &self.target
    }

    pub fn follow_primary(&mut self) {
        self.map.follows_primary = true;
    }

    pub fn node_of(&self, key: &str) -> Endpoint {
        self.map
            .routes
            .get(key)
            .or(self.map.home.as_ref())
            .unwrap_or(&self.target.endpoints[0])
            .clone()
    }

    /// One reply for each call. Calls to one node share a round trip.
    pub async fn run(&mut self, calls: &[Call]) -> Result<Vec<Value>> {
        self.consult_sentinels().await?;
        let mut replies = vec![Value::Nil; calls.len()];
        let mut pending: Vec<(usize, Option<Endpoint>)> =
            (0..calls.len()).map(|index| (index, None)).collect();
        for _ in 0..MOST_HOPS {
            let mut batches: HashMap<Endpoint, Vec<(usize, bool)>> = HashMap::new();
            for (index, asking) in pending.drain(..) {
                let node = asking.clone().unwrap_or_else(|| self.node_of(&calls[index].key));
                batches.entry(node).or_default().push((index, asking.is_some()));
            }
            for (node, batch) in batches {
                let with_asking = |&(index, asking): &(usize, bool)| {
                    asking.then(|| cmd("ASKING")).into_iter().chain([calls[index].command.clone()])
                };
                let mut received = self
                    .send(&node, batch.iter().flat_map(with_asking).collect())
                    .await?
                    .into_iter();
                for (index, asking) in batch {
                    let reply = received.nth(asking.into()).unwrap_or(Value::Nil);
                    match error_text(&reply).unwrap_or_default().split(' ').collect::<Vec<_>>()[..]
                    {
                        ["MOVED", _, to] => {
                            self.map.routes.insert(calls[index].key.clone(), endpoint(to, &node)?);
                            pending.push((index, None));
                        }
                        ["ASK", _, to] => pending.push((index, Some(endpoint(to, &node)?))),
                        ref words if words.iter().any(|word| word.contains(REPLICA)) => {
                            self.leave_replica(&node, reply).await?;
                            pending.push((index, None));
                        }
                        _ => replies[index] = reply,
                    }
                }
            }
            if pending.is_empty() {
                return Ok(replies);
            }
        }
        Err(Error::down("the servers keep sending us to one another"))
    }

    pub async fn send(&mut self, node: &Endpoint, commands: Vec<Cmd>) -> Result<Vec<Value>> {
        // Out of the map meanwhile, so that a call that is dropped midway takes the connection with it.
        let mut connection = self.check_out(node).await?;
        let replies = connection.send(commands).await?;
        self.connections.insert(node.clone(), connection);
        Ok(replies)
    }

    pub async fn ask(&mut self, node: &Endpoint, command: &Cmd) -> Result<Value> {
        Ok(self.send(node, vec![command.clone()]).await?.remove(0))
    }

    /// Waits until one replica has all that we wrote to `node`, but no longer than `limit`.
    pub async fn await_replica(&mut self, node: &Endpoint, limit: Duration) -> Result<()> {
        let mut connection = self.check_out(node).await?;
        let nudge = connection.nudge();
        let late = async {
            tokio::time::sleep(limit + Duration::from_millis(1)).await;
            nudge.await;
            std::future::pending().await
        };
        tokio::select! {
            waited = connection.send(vec![cmd("WAIT").arg(1).arg(limit.as_millis() as u64).clone()]) => drop(waited?),
            () = late => {}
        }
        self.connections.insert(node.clone(), connection);
        Ok(())
    }

    /// Every primary. Also remembers the other nodes, in case these fail.
    pub async fn primaries(&mut self) -> Result<Vec<Endpoint>> {
        self.consult_sentinels().await?;
        let home = self.node_of("");
        let Ok(listing) = parse::<String>(self.ask(&home, cmd("CLUSTER").arg("NODES")).await?)
        else {
            return Ok(vec![home]);
        };
        let mut primaries = Vec::new();
        self.map.spares.take();
        for line in listing.lines() {
            if let [_, address, flags, _, _, _, _, _, ref slots @ ..] =
                line.split(' ').collect::<Vec<_>>()[..]
                && let Ok(node) = endpoint(address.split('@').next().unwrap_or(address), &home)
            {
                let node = if flags.contains("myself") { home.clone() } else { node };
                primaries.extend((!slots.is_empty()).then(|| node.clone()));
                self.map.spares.borrow_mut().push(node);
            }
        }
        Ok(primaries)
    }

    /// Returns when a server closes one of the connections.
    pub async fn disconnected(&mut self) {
        if self.connections.is_empty() {
            return std::future::pending().await;
        }
        select_all(
            self.connections.values_mut().map(|connection| Box::pin(connection.driver.closed())),
        )
        .await;
        self.connections.retain(|_, connection| !connection.driver.is_closed());
    }

    async fn check_out(&mut self, node: &Endpoint) -> Result<Connection> {
        match self.connections.remove(node).filter(|connection| !connection.driver.is_closed()) {
            Some(connection) => Ok(connection),
            // Boxed, or each call would carry the room for a TLS handshake.
            None => {
                Box::pin(Connection::open(node, self.target.tls.as_ref(), &self.target.login)).await
            }
        }
    }

    async fn leave_replica(&mut self, replica: &Endpoint, refusal: Value) -> Result<()> {
        if self.target.service.is_some() {
            return Err(Error::broken(
                "the sentinels name a replica as the primary, so a failover is under way",
            ));
        }
        if self.map.follows_primary
            && let Ok(info) =
                parse::<InfoDict>(self.ask(replica, cmd("INFO").arg("replication")).await?)
            && let Some((host, port)) = info.get("master_host").zip(info.get("master_port"))
        {
            self.map.home = Some(Endpoint::Tcp(host, port));
            return Ok(());
        }
        // The name may lead to the new primary by now.
        self.connections.remove(replica);
        checked(refusal).map(drop)
    }

    /// Asked every time: a deposed primary goes on accepting renewals for some seconds.
    async fn consult_sentinels(&mut self) -> Result<()> {
        if let Some(service) = &self.target.service {
            let known = self.map.home.clone();
            let primary = Box::pin(self.sentinels.primary(&self.target, service, known));
            self.map.home = Some(primary.await?);
        }
        Ok(())
    }
}

/// Reads `HOST:PORT`, where no host means that of the node that said so.
fn endpoint(address: &str, speaker: &Endpoint) -> Result<Endpoint> {
    let parts = address.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)));
    match (parts, speaker) {
        (Some(("" | "?", port)), Endpoint::Tcp(host, _)) => Ok(Endpoint::Tcp(host.clone(), port)),
        (Some((host, port)), _) => Ok(Endpoint::Tcp(host.to_owned(), port)),
        (None, _) => Err(Error::refused(format!(
            "the cluster names a node as {address}, which is no address"
        ))),
    }
}
