//! What about this server would weaken locks or records.

use super::client::Client;
use super::reply::parse;
use crate::model::Result;
use crate::store::Concern;
use redis::cmd;

pub async fn find(client: &mut Client) -> Result<Vec<Concern>> {
    let node = client.nodes.primaries().await?.pop().unwrap_or_else(|| client.nodes.node_of(""));
    let Ok(info) = parse::<redis::InfoDict>(client.nodes.ask(&node, &cmd("INFO")).await?) else {
        return Ok(vec![Concern::new(
            "This user may not run INFO, so eviction and persistence are unchecked, and each run waits 10 ms for a replica.",
            "ACL SETUSER name +info",
        )]);
    };
    let field = |name| info.get::<String>(name).unwrap_or_default();
    let mut concerns = Vec::new();
    if field("maxmemory") != "0" && field("maxmemory_policy") != "noeviction" {
        let problem = format!(
            "The eviction policy {} can drop a held lock when memory is full.",
            field("maxmemory_policy")
        );
        concerns.push(Concern::new(problem, "Set maxmemory-policy to noeviction."));
    }
    if field("aof_enabled") != "1" {
        let problem = "Without append-only persistence, a restart can forget --once and --rate records, and a job may run again.";
        concerns.push(Concern::new(problem, "Set appendonly to yes."));
    }
    Ok(concerns)
}
