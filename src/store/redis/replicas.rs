//! Getting a lock to a replica before its job starts, so that a failover keeps it.

use super::keys::Keys;
use super::nodes::Nodes;
use super::reply::parse;
use crate::model::Result;
use crate::store::Claim;
use redis::cmd;
use std::collections::HashMap;
use std::time::Duration;

/// How long a job's start waits for a replica that does not answer.
const SILENT_REPLICA: Duration = Duration::from_millis(500);
/// The same, when we cannot tell whether there is a replica at all.
const UNKNOWN_REPLICA: Duration = Duration::from_millis(10);

/// `replicas` has a count for each key, where the server would say.
pub async fn reach(nodes: &mut Nodes, claim: &Claim, replicas: &[Option<u32>]) -> Result<()> {
    let by_node: HashMap<_, _> = claim
        .keys
        .iter()
        .map(|key| nodes.node_of(&Keys::of(key).lock))
        .zip(replicas.iter().copied())
        .collect();
    for (node, &count) in by_node.iter().filter(|(_, count)| **count != Some(0)) {
        let known = count.is_some() || {
            // On a connection that has written nothing, WAIT counts the replicas.
            let counted = nodes.fresh().ask(node, cmd("WAIT").arg(0).arg(1)).await?;
            parse::<u32>(counted).is_ok_and(|count| count > 0)
        };
        let limit = if known { SILENT_REPLICA.min(claim.ttl / 4) } else { UNKNOWN_REPLICA };
        nodes.await_replica(node, limit).await?;
    }
    Ok(())
}
