//! What a Redis URL names.

use crate::net::Endpoint;
use crate::net::tls::{Roots, Tls};
use crate::net::url::Url;
use anyhow::{Context, Result, bail, ensure};
use std::fmt;

const PARAMETERS: [&str; 11] = [
    "db",
    "user",
    "username",
    "pass",
    "password",
    "protocol",
    "cacert",
    "cert",
    "key",
    "sentinel_user",
    "sentinel_password",
];

#[derive(Clone, Default, PartialEq)]
pub struct Login {
    pub user: Option<String>,
    pub password: Option<String>,
    pub database: u32,
}

pub struct Target {
    scheme: String,
    /// The server, or the sentinels.
    pub endpoints: Vec<Endpoint>,
    /// The name under which the sentinels know the primary.
    pub service: Option<String>,
    pub login: Login,
    pub sentinel_login: Login,
    pub tls: Option<Tls>,
}

impl Target {
    pub fn new(scheme: &str, url: Url) -> Result<Self> {
        url.check_parameters(&PARAMETERS)?;
        let parameter = |name| url.parameter(name).map(str::to_owned);
        let tcp = |default_port| {
            let endpoint = |(host, port): &(String, Option<u16>)| {
                Endpoint::Tcp(
                    if host.is_empty() { "127.0.0.1".into() } else { host.clone() },
                    port.unwrap_or(default_port),
                )
            };
            url.hosts.iter().map(endpoint).collect::<Vec<_>>()
        };
        let path = url.path.trim_matches('/');
        let (endpoints, service, database) = if scheme.ends_with("+unix") {
            ensure!(
                url.hosts == [(String::new(), None)] && !path.is_empty(),
                "expected redis+unix:///PATH"
            );
            (vec![Endpoint::Unix(url.path.clone().into())], None, "")
        } else if scheme.ends_with("+sentinel") {
            let (service, database) = path.split_once('/').unwrap_or((path, ""));
            ensure!(!service.is_empty(), "expected redis+sentinel://HOST:PORT,HOST:PORT/SERVICE");
            (tcp(26379), Some(service.to_owned()), database)
        } else {
            ensure!(
                url.hosts.len() == 1,
                "name one host: any node of a cluster will do, and sentinels need redis+sentinel://"
            );
            (tcp(6379), None, path)
        };
        let database = match url.parameter("db").unwrap_or(database) {
            "" => 0,
            number => number.parse().ok().context("the database is not a number")?,
        };
        let user = url.user.clone().or(parameter("user")).or(parameter("username"));
        let password = url.password.clone().or(parameter("password")).or(parameter("pass"));
        let (user, password) = match password.or_else(|| std::env::var("REDISCLI_AUTH").ok()) {
            // As in redis-cli, redis://WORD@host gives a password.
            None => (None, user),
            password => (user, password),
        };
        let sentinel_login = Login {
            user: parameter("sentinel_user"),
            password: parameter("sentinel_password"),
            database: 0,
        };
        let login = Login { user, password, database };
        Ok(Self {
            scheme: scheme.to_owned(),
            endpoints,
            service,
            login,
            sentinel_login,
            tls: tls(scheme, &url)?,
        })
    }
}

fn tls(scheme: &str, url: &Url) -> Result<Option<Tls>> {
    let [roots, certificate, key] = ["cacert", "cert", "key"]
        .map(|name| url.parameter(name).map(crate::sys::process::absolute));
    if !scheme.starts_with("rediss") {
        ensure!(
            roots.is_none() && certificate.is_none() && key.is_none(),
            "certificates need rediss://"
        );
        return Ok(None);
    }
    let identity = match (certificate, key) {
        (Some(certificate), key) => Some((certificate.clone(), key.unwrap_or(certificate))),
        (None, Some(_)) => bail!("key needs cert"),
        (None, None) => None,
    };
    Ok(Some(Tls {
        roots: Some(roots.map_or(Roots::System, Roots::File)),
        check_name: true,
        identity,
        ..Tls::default()
    }))
}

impl fmt::Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let endpoints: Vec<_> = self.endpoints.iter().map(Endpoint::to_string).collect();
        write!(out, "{}://{}", self.scheme, endpoints.join(","))?;
        if let Some(service) = &self.service {
            write!(out, "/{service}")?;
        }
        match (self.login.database, &self.endpoints[0]) {
            (0, _) => Ok(()),
            (database, Endpoint::Unix(_)) => write!(out, "?db={database}"),
            (database, Endpoint::Tcp(..)) => write!(out, "/{database}"),
        }
    }
}
