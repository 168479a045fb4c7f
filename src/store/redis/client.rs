//! Calls that survive a connection that has gone silent.

use super::nodes::{Call, Nodes};
use super::reply::parse;
use crate::model::Result;
use crate::net::within;
use redis::{Cmd, FromRedisValue, Value};
use std::cell::Cell;
use std::time::Duration;

pub struct Client {
    pub nodes: Nodes,
    /// How long a reply may take before the call is repeated on a new connection.
    patience: Duration,
    /// Whether the server may have run the last call more than once.
    pub may_have_repeated: Cell<bool>,
}

impl Client {
    pub fn new(nodes: Nodes, ttl: Duration) -> Self {
        Self {
            nodes,
            patience: (ttl / 8).min(Duration::from_secs(2)),
            may_have_repeated: Cell::new(false),
        }
    }

    /// The calls must be safe to repeat. The first attempt stays open, since it may only be slow.
    pub async fn run(&mut self, calls: &[Call]) -> Result<Vec<Value>> {
        let known = self.nodes.fresh();
        let repeats = async {
            tokio::time::sleep(self.patience).await;
            self.may_have_repeated.set(true);
            loop {
                let mut nodes = known.elsewhere();
                let next_attempt = tokio::time::sleep(self.patience);
                if let Ok(replies) = within(self.patience, nodes.run(calls)).await {
                    return (nodes, replies);
                }
                next_attempt.await;
            }
        };
        let (nodes, replies) = tokio::select! {
            biased;
            replies = self.nodes.run(calls) => match replies {
                Ok(replies) => return Ok(replies),
                Err(error) => (known.elsewhere(), Err(error)),
            },
            (nodes, replies) = repeats => (nodes, Ok(replies)),
        };
        self.may_have_repeated.set(true);
        self.nodes = nodes;
        replies
    }

    pub async fn call<T: FromRedisValue>(&mut self, key: &str, command: &Cmd) -> Result<T> {
        parse(self.run(&[Call { key: key.to_owned(), command: command.clone() }]).await?.remove(0))
    }
}
