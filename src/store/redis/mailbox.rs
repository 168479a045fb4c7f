//! Messages to a holder. It waits for them on a second connection, so that the first stays free to
//! renew and release.

use super::client::Client;
use super::nodes::{Call, Nodes};
use super::reply::parse;
use crate::model::{Holder, Result};
use crate::net::within;
use crate::store::News;
use redis::cmd;
use std::time::Duration;

pub const STOP: &str = "stop";
pub const LOOK: &str = "look";
/// Bounds the time for which a silent connection or a deposed primary can swallow mail.
const LISTEN: Duration = Duration::from_secs(30);

pub async fn post(client: &mut Client, holder: &Holder, message: &str) -> Result<()> {
    let Some(mailbox) = holder.owner().map(|owner| key(&owner.token)) else { return Ok(()) };
    client
        .call(&mailbox, cmd("EVAL").arg(include_str!("post.lua")).arg(1).arg(&mailbox).arg(message))
        .await
}

pub async fn has_stop(client: &mut Client, token: &str) -> Result<bool> {
    let mail: Option<String> = client.call(&key(token), cmd("LPOP").arg(key(token))).await?;
    Ok(mail.is_some_and(|message| message == STOP))
}

pub async fn next(mut nodes: Nodes, token: String) -> News {
    let pop = [Call {
        key: key(&token),
        command: cmd("BLPOP").arg(key(&token)).arg(LISTEN.as_secs()).clone(),
    }];
    loop {
        let mail = within(LISTEN + Duration::from_secs(2), async {
            // Asked here, where it delays nothing, so that renewals know where else to turn.
            nodes.primaries().await?;
            parse::<Option<(String, String)>>(nodes.run(&pop).await?.remove(0))
        });
        match mail.await {
            Ok(Some((_, message))) if message == STOP => return News::StopRequested,
            Ok(Some(_)) => return News::Doubt,
            Ok(None) => {}
            Err(_) => {
                nodes = nodes.elsewhere();
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
        }
    }
}

fn key(token: &str) -> String {
    format!("lockrun:mail:{token}")
}
