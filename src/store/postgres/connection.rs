//! Connecting to the primary, and what PostgreSQL's errors mean for us.

use super::target::{Host, Target};
use crate::model::{Error, ErrorKind, Result};
use crate::net::{Driver, Endpoint, Stream, tls, within};
use std::error::Error as _;
use std::time::Duration;
use tokio_postgres::config::SslMode;
use tokio_postgres::error::SqlState;
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{Client, Config, NoTls, SimpleQueryMessage, SimpleQueryRow};
use tokio_postgres_rustls::MakeRustlsConnect;

const STANDBY: &str = "it is a standby, a read-only replica whose locks exclude nobody on the primary; name the primary";

pub struct Connection {
    client: Client,
    pub driver: Driver,
    pub version: u32,
}

impl Connection {
    pub async fn open(target: &Target, limit: Duration) -> Result<Self> {
        match &target.hosts[..] {
            [host] => {
                within(target.host_timeout.unwrap_or(Duration::MAX), Self::to_host(target, host))
                    .await
            }
            _ => Box::pin(Self::to_primary(target, limit)).await,
        }
    }

    /// Tries each host in turn, giving each its share of `limit`.
    async fn to_primary(target: &Target, limit: Duration) -> Result<Self> {
        let share = target.host_timeout.unwrap_or(limit / target.hosts.len() as u32);
        let mut failures = Vec::new();
        for host in &target.hosts {
            let primary = async {
                let connection = Self::to_host(target, host).await?;
                let in_recovery = connection.query("SELECT 1 WHERE pg_is_in_recovery()").await?;
                if in_recovery.is_empty() { Ok(connection) } else { Err(Error::down(STANDBY)) }
            };
            match within(share, primary).await {
                Err(error) if error.kind != ErrorKind::Refused => {
                    failures.push(format!("{}: {error}", host.endpoint))
                }
                result => return result,
            }
        }
        Err(Error::down(failures.join("; ")))
    }

    async fn to_host(target: &Target, host: &Host) -> Result<Self> {
        let mut config = target.config.clone();
        let stored = target.stored_password(host);
        if let Ok(Some(password)) = &stored {
            config.password(password);
        }
        let modes = if matches!(host.endpoint, Endpoint::Unix(_)) {
            &[SslMode::Disable]
        } else {
            target.ssl_modes
        };
        let mut first_failure = None;
        for &mode in modes {
            let error = match Self::start(target, host, config.ssl_mode(mode)).await? {
                Ok(connection) => return Ok(connection),
                Err(error) => error,
            };
            let wrong_kind = is_tls(&error)
                || error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION);
            if !wrong_kind || first_failure.is_none() {
                first_failure = Some(login_error(&error));
            }
            if !wrong_kind {
                break;
            }
        }
        let failure = first_failure.unwrap_or_else(|| Error::refused("no sslmode to try"));
        Err(match stored {
            Err(ignored) => Error::new(failure.kind, format!("{failure} ({ignored})")),
            Ok(_) => failure,
        })
    }

    /// The inner error is the server's; the outer one means that it was not reached.
    async fn start(
        target: &Target,
        host: &Host,
        config: &Config,
    ) -> Result<Result<Self, tokio_postgres::Error>> {
        let stream = host.endpoint.dial().await?;
        if config.get_ssl_mode() == SslMode::Disable {
            return Ok(config.connect_raw(stream, NoTls).await.map(Self::drive));
        }
        let mut tls = target.tls.client_config()?;
        tls.alpn_protocols = vec![b"postgresql".to_vec()];
        let tls = MakeTlsConnect::<Box<dyn Stream>>::make_tls_connect(
            &mut MakeRustlsConnect::new(tls),
            &host.name,
        );
        Ok(config.connect_raw(stream, tls.map_err(Error::refused)?).await.map(Self::drive))
    }

    fn drive<S, T>((client, connection): (Client, tokio_postgres::Connection<S, T>)) -> Self
    where
        S: Stream + 'static,
        T: Stream + 'static,
    {
        let digits = connection
            .parameter("server_version")
            .and_then(|text| text.split(|c: char| !c.is_ascii_digit()).next());
        let version = digits.and_then(|digits| digits.parse().ok()).unwrap_or(0);
        Self { client, driver: Driver::spawn(connection), version }
    }

    /// The simple protocol: one round trip for many statements, and nothing for a pooler to track.
    pub async fn query(&self, sql: &str) -> Result<Vec<SimpleQueryRow>> {
        let messages = self.client.simple_query(sql).await.map_err(|error| query_error(&error))?;
        let rows = messages.into_iter().filter_map(|message| match message {
            SimpleQueryMessage::Row(row) => Some(row),
            _ => None,
        });
        Ok(rows.collect())
    }

    /// Says goodbye, so that the server has nothing to log.
    pub async fn close(mut self) {
        drop(self.client);
        let _ = tokio::time::timeout(Duration::from_millis(100), self.driver.closed()).await;
    }
}

fn is_tls(error: &tokio_postgres::Error) -> bool {
    error.to_string().contains("TLS")
}

fn describe(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(server), _) => server.message().to_owned(),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}

fn io_cause(error: &tokio_postgres::Error) -> Option<&std::io::Error> {
    error.source()?.downcast_ref()
}

fn login_error(error: &tokio_postgres::Error) -> Error {
    let text = describe(error);
    // PgBouncer has one code for everything.
    let pooler_waits =
        ["no more connections", "login has been failing", "cannot connect", "timeout"]
            .iter()
            .any(|sign| text.contains(sign));
    match (error.code().map(SqlState::code), io_cause(error)) {
        (Some(code), _) if code.starts_with("53") || code.starts_with("57") || pooler_waits => {
            Error::down(text)
        }
        (None, Some(cause)) if is_tls(error) => tls::handshake_error(cause),
        (None, cause) if cause.is_some() || error.is_closed() => {
            Error::down(format!("{text}; check that a PostgreSQL server listens there"))
        }
        _ if text.contains("password") => {
            Error::refused(format!("{text}; check the URL, PGPASSWORD and ~/.pgpass"))
        }
        _ => Error::refused(text),
    }
}

fn query_error(error: &tokio_postgres::Error) -> Error {
    let text = describe(error);
    match error.code().map(SqlState::code) {
        Some("0A000") if text.contains("read-write") => Error::refused(STANDBY),
        Some("08P01") if text.contains("statement pooling") => {
            Error::refused(format!("{text}; use session or transaction pooling"))
        }
        Some(code) if code.starts_with("53") => Error::down(text),
        Some(code)
            if !["08", "57", "40", "25P03", "25P04"]
                .iter()
                .any(|passing| code.starts_with(passing)) =>
        {
            Error::refused(text)
        }
        _ => Error::broken(format!("the connection broke ({text})")),
    }
}
