//! Telling whether a server has just started, for a user who may not run INFO.

use super::client::Client;
use crate::model::{Key, Result};
use crate::store::RECLAIM_WINDOW;
use redis::cmd;

/// A restart empties the script cache. The first client to find it so opens the window.
pub async fn age(client: &mut Client, key: &str) -> Result<&'static str> {
    let window = format!("lockrun:restart:{}", client.nodes.node_of(key));
    // A script of its own for each window, since keys are per database and scripts are not.
    let scope = format!("{window} {}", client.nodes.target().login.database);
    let canary = format!("return '{:x}'", Key::digest(&scope));
    let digest = redis::Script::new(&canary).get_hash().to_owned();
    if client.call::<[bool; 1]>(key, cmd("SCRIPT").arg("EXISTS").arg(digest)).await? == [false] {
        client
            .call::<()>(
                &window,
                cmd("SET").arg(&window).arg(1).arg("EX").arg(RECLAIM_WINDOW.as_secs()),
            )
            .await?;
        client.call::<()>(key, cmd("SCRIPT").arg("LOAD").arg(&canary)).await?;
    }
    Ok(if client.call(&window, cmd("EXISTS").arg(&window)).await? { "young" } else { "old" })
}
