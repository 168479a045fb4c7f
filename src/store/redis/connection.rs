//! One connection to one Redis server.

use super::reply::checked;
use super::target::Login;
use crate::model::{Error, Result};
use crate::net::tls::Tls;
use crate::net::{Driver, Endpoint};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Cmd, RedisConnectionInfo, Value};
use rustls::pki_types::ServerName;
use std::sync::Arc;

pub struct Connection {
    client: MultiplexedConnection,
    pub driver: Driver,
}

impl Connection {
    pub async fn open(endpoint: &Endpoint, tls: Option<&Tls>, login: &Login) -> Result<Self> {
        let mut stream = endpoint.dial().await?;
        if let (Some(tls), Endpoint::Tcp(host, _)) = (tls, endpoint) {
            let name = ServerName::try_from(host.clone()).map_err(Error::refused)?;
            let connector = tokio_rustls::TlsConnector::from(Arc::new(tls.client_config()?));
            let secured = connector.connect(name, stream).await;
            stream = Box::new(secured.map_err(|error| tls.handshake_error(&error))?);
        }
        let quiet = RedisConnectionInfo::default().set_skip_set_lib_name();
        let patient = AsyncConnectionConfig::new().set_response_timeout(None);
        let (client, driver) = MultiplexedConnection::new_with_config(&quiet, stream, patient)
            .await
            .map_err(Error::down)?;
        let mut connection = Self { client, driver: Driver::spawn(driver) };
        connection.log_in(login).await?;
        Ok(connection)
    }

    /// The crate's own login would drop the server's reason for refusing. This also waits for the
    /// answer: after a failed AUTH or SELECT, a later command would run as the wrong user or in
    /// the wrong database.
    async fn log_in(&mut self, Login { user, password, database }: &Login) -> Result<()> {
        let auth =
            password.as_ref().map(|password| redis::cmd("AUTH").arg(user).arg(password).clone());
        let select = (*database != 0).then(|| redis::cmd("SELECT").arg(database).clone());
        let commands: Vec<_> = auth.into_iter().chain(select).collect();
        if !commands.is_empty() {
            for reply in self.send(commands).await? {
                // Redis quotes the arguments of a command that it does not know.
                checked(reply).map_err(|error| {
                    match error.to_string().contains("unknown command") {
                        true => Error::refused("the server does not know AUTH or SELECT"),
                        false => error,
                    }
                })?;
            }
        }
        Ok(())
    }

    /// Sends the commands together. The server's errors are among the replies.
    pub async fn send(&mut self, commands: Vec<Cmd>) -> Result<Vec<Value>> {
        let mut pipeline = redis::pipe();
        commands.into_iter().for_each(|command| _ = pipeline.add_command(command));
        self.client.send_packed_commands(&pipeline, 0, pipeline.len()).await.map_err(|error| {
            let text = error.to_string();
            match error.is_io_error() && !text.contains("alert") {
                true => Error::broken(format!("the connection broke ({text})")),
                false => Error::refused(format!(
                    "{text}; check that the URL names a Redis server, and its TLS settings"
                )),
            }
        })
    }

    /// Wakes the server, which otherwise notices a short timeout only at its next tick.
    pub fn ping(&self) -> impl Future<Output = ()> + use<> {
        let mut client = self.client.clone();
        async move { drop(client.send_packed_command(&redis::cmd("PING")).await) }
    }
}
