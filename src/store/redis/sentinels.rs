//! Asking the sentinels which server is the primary.

use super::connection::Connection;
use super::reply::parse;
use super::target::{Login, Target};
use crate::model::{Error, Result};
use crate::net::{Endpoint, within};
use futures_util::future::select_ok;
use redis::cmd;
use std::time::Duration;

/// How long silent sentinels may keep us from a primary that we know.
const PATIENCE: Duration = Duration::from_millis(250);

/// Keeps a connection to the one that answered last.
#[derive(Default)]
pub struct Sentinels(Option<Connection>);

impl Sentinels {
    /// If none of them answers, `known` stands.
    pub async fn primary(
        &mut self,
        target: &Target,
        service: &str,
        known: Option<Endpoint>,
    ) -> Result<Endpoint> {
        if let Some(mut sentinel) = self.0.take()
            && let Ok(primary) = within(PATIENCE, ask(&mut sentinel, service)).await
        {
            self.0 = Some(sentinel);
            return Ok(primary);
        }
        let all = target.endpoints.iter().map(|endpoint| Box::pin(call(target, endpoint, service)));
        let patience = if known.is_some() { PATIENCE } else { Duration::MAX };
        match within(patience, select_ok(all)).await {
            Ok(((sentinel, primary), _)) => {
                self.0 = Some(sentinel);
                Ok(primary)
            }
            Err(error) => known.ok_or(error),
        }
    }
}

async fn call(
    target: &Target,
    endpoint: &Endpoint,
    service: &str,
) -> Result<(Connection, Endpoint)> {
    let ask_as = async |login: &Login| {
        let mut sentinel = Connection::open(endpoint, target.tls.as_ref(), login).await?;
        ask(&mut sentinel, service).await.map(|primary| (sentinel, primary))
    };
    match ask_as(&target.sentinel_login).await {
        Err(error) if error.to_string().contains("NOAUTH") => {
            ask_as(&Login { database: 0, ..target.login.clone() }).await
        }
        answer => answer,
    }
}

async fn ask(sentinel: &mut Connection, service: &str) -> Result<Endpoint> {
    let question = cmd("SENTINEL").arg("get-master-addr-by-name").arg(service).clone();
    let primary: Option<(String, u16)> = parse(sentinel.send(vec![question]).await?.remove(0))?;
    let unknown = || Error::refused(format!("the sentinels know no service named {service}"));
    primary.map(|(host, port)| Endpoint::Tcp(host, port)).ok_or_else(unknown)
}
