//! At most one open connection to each server.

use super::connection::Connection;
use super::reply::parse;
use super::target::Target;
use crate::model::{Error, ErrorKind, Result};
use crate::net::Endpoint;
use futures_util::future::select_all;
use redis::{Arg, Cmd, Value, cmd};
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

/// The connection that a reply came by.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Source {
    pub node: Endpoint,
    id: u64,
}

pub struct Pool {
    pub target: Rc<Target>,
    /// A connection is out of the map while in use, so a call that is dropped midway closes it.
    open: HashMap<Endpoint, (Connection, u64)>,
}

impl Pool {
    pub fn new(target: Rc<Target>) -> Self {
        Self { target, open: HashMap::new() }
    }

    pub async fn send(
        &mut self,
        node: &Endpoint,
        commands: Vec<Cmd>,
    ) -> Result<(Vec<Value>, Source)> {
        let Target { tls, login, .. } = &*self.target;
        let (mut connection, id) = match self.open.remove(node) {
            Some(open) if !open.0.driver.is_closed() => open,
            // Boxed, or each call would carry the room for a TLS handshake.
            _ => (Box::pin(Connection::open(node, tls.as_ref(), login)).await?, fastrand::u64(..)),
        };
        let first = commands.first().map(name_of).unwrap_or_default();
        let replies = connection.send(commands).await.map_err(|error| during(&first, error))?;
        self.open.insert(node.clone(), (connection, id));
        Ok((replies, Source { node: node.clone(), id }))
    }

    pub async fn ask(&mut self, node: &Endpoint, command: &Cmd) -> Result<Value> {
        Ok(self.send(node, vec![command.clone()]).await?.0.remove(0))
    }

    /// How many replicas have all that was written by `source`, once `count` do or `limit` has passed.
    pub async fn await_replicas(
        &mut self,
        source: &Source,
        count: usize,
        limit: Duration,
    ) -> Result<usize> {
        let same = self.open.remove(&source.node).filter(|(_, id)| *id == source.id);
        let (mut connection, id) =
            same.ok_or_else(|| Error::broken("the connection broke after a write"))?;
        let ping = connection.ping();
        let late = async {
            tokio::time::sleep(limit + Duration::from_millis(1)).await;
            ping.await;
            std::future::pending().await
        };
        let wait = cmd("WAIT").arg(count).arg((limit.as_millis() as u64).max(1)).clone();
        let replies = tokio::select! {
            replies = connection.send(vec![wait]) => replies,
            never = late => never,
        };
        let reply = replies.map_err(|error| during("WAIT", error))?.remove(0);
        self.open.insert(source.node.clone(), (connection, id));
        Ok(parse(reply).unwrap_or(0))
    }

    pub fn close(&mut self, node: &Endpoint) {
        self.open.remove(node);
    }

    /// Returns when a server closes one of the connections.
    pub async fn disconnected(&mut self) {
        if self.open.is_empty() {
            return std::future::pending().await;
        }
        select_all(self.open.values_mut().map(|(open, _)| Box::pin(open.driver.closed()))).await;
        self.open.retain(|_, (open, _)| !open.driver.is_closed());
    }
}

fn name_of(command: &Cmd) -> String {
    match command.args_iter().next() {
        Some(Arg::Simple(name)) => String::from_utf8_lossy(name).into_owned(),
        _ => String::new(),
    }
}

/// Proxies such as twemproxy refuse a command by closing the connection.
fn during(command: &str, error: Error) -> Error {
    match error.kind {
        ErrorKind::Broken => {
            Error::broken(format!("{error} at {command}, which a proxy may refuse"))
        }
        _ => error,
    }
}
