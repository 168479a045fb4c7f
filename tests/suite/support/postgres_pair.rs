//! A PostgreSQL primary with steady writes, and its standby.

use super::eventually;
use super::postgres::Postgres;
use super::proxy::Proxy;
use super::server::Server;
use super::writer::Writer;

#[derive(Clone, Copy, PartialEq)]
pub enum Replication {
    Asynchronous,
    Synchronous,
}

pub struct Pair {
    pub primary: Postgres,
    pub standby: Postgres,
    /// What the standby streams through.
    pub stream: Proxy,
    replication: Replication,
    _writers: [Writer; 2],
}

impl Pair {
    pub fn start(replication: Replication) -> Self {
        let (primary, writer) = Postgres::start_busy();
        let (standby, stream) = (Postgres(Server::new()), Proxy::to(primary.0.port));
        let _writers = [writer, Writer::postgres(standby.0.port)];
        let mut pair = Self { primary, standby, stream, replication, _writers };
        pair.rebuild_standby();
        pair
    }

    /// Names both servers, the primary by the given port.
    pub fn url(&self, primary: u16) -> String {
        let standby = self.standby.0.port;
        format!("postgres://postgres@127.0.0.1:{primary},127.0.0.1:{standby}/postgres")
    }

    pub fn catch_up(&self) {
        let written = self.primary.ask("SELECT pg_current_wal_insert_lsn()");
        eventually("the standby has caught up", || {
            self.standby.ask(&format!("SELECT pg_last_wal_replay_lsn() >= '{written}'")) == "t"
        });
    }

    /// The two change names. The old primary is left as it is.
    pub fn promote(&mut self) {
        assert_eq!(self.standby.ask("SELECT pg_promote()"), "t");
        std::mem::swap(&mut self.primary, &mut self.standby);
    }

    pub fn rebuild_standby(&mut self) {
        self.stream = Proxy::to(self.primary.0.port);
        self.standby.become_standby_of(&self.primary, self.stream.port);
        if self.replication == Replication::Synchronous {
            self.primary.ask("ALTER SYSTEM SET synchronous_standby_names = walreceiver");
            self.primary.ask("SELECT pg_reload_conf()");
        }
        self.wait_until_streaming();
    }

    pub fn wait_until_streaming(&self) {
        let wanted = match self.replication {
            Replication::Asynchronous => "streaming|async",
            Replication::Synchronous => "streaming|sync",
        };
        eventually("the standby streams", || {
            self.primary.ask("SELECT state, sync_state FROM pg_stat_replication") == wanted
        });
    }
}
