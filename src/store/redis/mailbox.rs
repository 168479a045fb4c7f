//! Messages to a holder. It waits for them on a second connection, so that the first stays free to
//! renew and release.
//!
//! Version 0.1 expects the single word "stop", so who asked follows as a second element.

use super::client::Client;
use super::nodes::{Call, Nodes};
use crate::model::Result;
use crate::store::News;
use std::time::Duration;

const STOP: &str = "stop";
const LOOK: &str = "look";
/// Bounds the time for which a silent connection can swallow mail.
const LISTEN: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(500);

pub async fn ask_to_stop(client: &mut Client, token: &str, by: &str) -> Result<()> {
    post(client, token, &[STOP, by]).await
}

/// Tells a holder to look at its lock now.
pub async fn ask_to_look(client: &mut Client, token: &str) -> Result<()> {
    post(client, token, &[LOOK]).await
}

async fn post(client: &mut Client, token: &str, message: &[&str]) -> Result<()> {
    client.call(Call::eval(include_str!("lua/post.lua"), &key(token), message)).await
}

/// Takes the mail that has come.
pub async fn check(client: &mut Client, token: &str) -> Result<Option<News>> {
    let calls = [Call::on("LPOP", &key(token)), Call::new("LINDEX", &key(token), -1)];
    let (message, last): (Option<String>, _) = client.run_once(&calls, Duration::ZERO).await?;
    Ok(message.map(|message| news(&message, last)))
}

pub async fn listen(nodes: Nodes, token: String) -> News {
    let mut client = Client::new(nodes, LISTEN);
    let calls =
        [Call::new("BLPOP", &key(&token), LISTEN.as_secs()), Call::new("LINDEX", &key(&token), -1)];
    loop {
        match client.run_once::<(Option<(String, String)>, _)>(&calls, LISTEN).await {
            Ok((Some((_, message)), last)) => return news(&message, last),
            Ok((None, _)) => {}
            // Some proxies refuse BLPOP, so this also serves as a poll.
            Err(_) => {
                tokio::time::sleep(RETRY_PAUSE).await;
                if let Ok(Some(news)) = check(&mut client, &token).await {
                    return news;
                }
            }
        }
    }
}

fn news(message: &str, last: Option<String>) -> News {
    let by = last.filter(|last| last != STOP && last != LOOK);
    match message {
        STOP => News::StopRequested(by.unwrap_or_else(|| "an older lockrun".into())),
        _ => News::RenewNow,
    }
}

fn key(token: &str) -> String {
    format!("lockrun:mail:{token}")
}
