//! What a PostgreSQL URL names, with libpq's meaning of each parameter.

use super::parameters::{Parameters, password_in};
use crate::net::Endpoint;
use crate::net::tls::{Roots, Tls};
use crate::net::url::{Url, parse_port};
use crate::sys::user;
use anyhow::{Context, Result, bail, ensure};
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use tokio_postgres::config::{ChannelBinding, Config, SslMode, SslNegotiation};

/// Debian's and Red Hat's builds, then PostgreSQL's own default.
const SOCKET_DIRECTORIES: [&str; 2] = ["/var/run/postgresql", "/tmp"];

pub struct Host {
    pub endpoint: Endpoint,
    /// The name in the certificate and the password file.
    pub name: String,
    pub port: u16,
}

pub struct Target {
    pub hosts: Vec<Host>,
    pub config: Config,
    /// Tried in order, for as long as the server objects to the kind of connection.
    pub ssl_modes: &'static [SslMode],
    pub tls: Tls,
    pub host_timeout: Option<Duration>,
    password_file: Option<PathBuf>,
}

impl Target {
    pub fn new(url: Url) -> Result<Self> {
        let parameters = Parameters::gather(url)?;
        let user = parameters
            .get("user")
            .map(str::to_owned)
            .or_else(user::name)
            .context("name a user in the URL")?;
        let mut config = Config::new();
        config
            .dbname(parameters.get("dbname").unwrap_or(&user))
            .user(user)
            .application_name("lockrun");
        if let Some(password) = parameters.get("password") {
            config.password(password);
        }
        if let Some(options) = parameters.get("options") {
            config.options(options);
        }
        config.channel_binding(match parameters.get("channel_binding") {
            Some("disable") => ChannelBinding::Disable,
            Some("prefer") | None => ChannelBinding::Prefer,
            Some("require") => ChannelBinding::Require,
            Some(_) => bail!("channel_binding must be disable, prefer or require"),
        });
        if parameters.get("sslnegotiation") == Some("direct") {
            config.ssl_negotiation(SslNegotiation::Direct);
        }
        ensure!(
            parameters.get("gssencmode") != Some("require"),
            "lockrun has no GSSAPI encryption"
        );
        ensure!(
            matches!(
                parameters.get("target_session_attrs"),
                None | Some("any" | "read-write" | "primary" | "prefer-standby")
            ),
            "target_session_attrs asks for a standby, and locks need the primary"
        );
        let seconds = parameters
            .get("connect_timeout")
            .map(str::parse)
            .transpose()
            .ok()
            .context("connect_timeout is not a number")?;
        let (ssl_modes, tls) = tls(&parameters)?;
        Ok(Self {
            hosts: hosts(&parameters)?,
            config,
            ssl_modes,
            tls,
            host_timeout: seconds.filter(|&seconds| seconds > 0).map(Duration::from_secs),
            password_file: parameters
                .get("password")
                .map_or_else(|| parameters.file("passfile", ".pgpass"), |_| None),
        })
    }

    pub fn stored_password(&self, host: &Host) -> Result<Option<String>> {
        let Some(path) = &self.password_file else { return Ok(None) };
        let name =
            if SOCKET_DIRECTORIES.contains(&host.name.as_str()) { "localhost" } else { &host.name };
        password_in(path, [name, &host.port.to_string(), self.database(), self.role()])
    }

    pub fn role(&self) -> &str {
        self.config.get_user().unwrap_or_default()
    }

    fn database(&self) -> &str {
        self.config.get_dbname().unwrap_or_default()
    }
}

fn hosts(parameters: &Parameters) -> Result<Vec<Host>> {
    let [names, addresses, ports] = ["host", "hostaddr", "port"].map(|name| parameters.list(name));
    let count = names.len().max(addresses.len());
    ensure!(
        ports.len() == 1 || ports.len() == count,
        "there must be one port, or one for each host"
    );
    let host = |index: usize| {
        let [name, address] = [&names, &addresses]
            .map(|list| list.get(index).copied().filter(|text| !text.is_empty()));
        let port = match ports[index % ports.len()] {
            "" => 5432,
            port => parse_port(port)?,
        };
        let socket = |directory: &str| Path::new(directory).join(format!(".s.PGSQL.{port}"));
        let usual = || {
            SOCKET_DIRECTORIES
                .into_iter()
                .find(|directory| Path::new(directory).exists())
                .unwrap_or("/tmp")
        };
        let name = name.or(address).unwrap_or_else(usual);
        let endpoint = match address {
            None if name.starts_with('/') => Endpoint::Unix(socket(name)),
            _ => Endpoint::Tcp(address.unwrap_or(name).to_owned(), port),
        };
        Ok(Host { endpoint, name: name.to_owned(), port })
    };
    (0..count).map(host).collect()
}

fn tls(parameters: &Parameters) -> Result<(&'static [SslMode], Tls)> {
    let system = parameters.get("sslrootcert") == Some("system");
    let mode = parameters.get("sslmode").unwrap_or(if system { "verify-full" } else { "prefer" });
    let modes: &[SslMode] = match mode {
        "disable" => return Ok((&[SslMode::Disable], Tls::default())),
        "allow" => &[SslMode::Disable, SslMode::Require],
        "prefer" => &[SslMode::Prefer, SslMode::Disable],
        "require" | "verify-ca" | "verify-full" => &[SslMode::Require],
        _ => bail!("sslmode must be disable, allow, prefer, require, verify-ca or verify-full"),
    };
    ensure!(!system || mode == "verify-full", "sslrootcert=system needs sslmode=verify-full");
    let existing = |name, in_home| parameters.file(name, in_home).filter(|path| path.exists());
    // In every mode, a root certificate that exists is used.
    let roots = if system {
        Some(Roots::System)
    } else {
        existing("sslrootcert", ".postgresql/root.crt").map(Roots::File)
    };
    ensure!(
        roots.is_some() || !mode.starts_with("verify"),
        "sslmode={mode} needs a root certificate; set sslrootcert to a file that exists, or to system"
    );
    let key = || {
        parameters
            .file("sslkey", ".postgresql/postgresql.key")
            .context("the client certificate has no key; set sslkey")
    };
    let identity = existing("sslcert", ".postgresql/postgresql.crt")
        .map(|certificate| key().map(|key| (certificate, key)))
        .transpose()?;
    let revocations = roots.as_ref().and_then(|_| existing("sslcrl", ".postgresql/root.crl"));
    let only_1_3 =
        parameters.get("ssl_min_protocol_version").is_some_and(|version| version.ends_with("1.3"));
    Ok((modes, Tls { roots, check_name: mode == "verify-full", revocations, identity, only_1_3 }))
}

impl fmt::Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let endpoints: Vec<_> = self.hosts.iter().map(|host| host.endpoint.to_string()).collect();
        match self.hosts[0].endpoint {
            Endpoint::Tcp(..) => {
                write!(out, "postgres://{}/{}", endpoints.join(","), self.database())
            }
            Endpoint::Unix(_) => {
                write!(out, "postgres:///{} at {}", self.database(), endpoints.join(","))
            }
        }
    }
}
