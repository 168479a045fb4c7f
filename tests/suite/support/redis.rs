//! Redis servers. `LOCKRUN_TEST_REDIS` names a directory with another `redis-server`.

use super::eventually;
use super::server::{Server, output, program};
use std::process::Command;

pub struct Redis(pub Server);

impl Redis {
    pub fn start(settings: &str) -> Self {
        Self::start_on(Server::new(), settings)
    }

    pub fn start_on(server: Server, settings: &str) -> Self {
        let redis = Self(server);
        redis.launch(settings);
        redis
    }

    pub fn sentinel(primary: &Self) -> Self {
        let sentinel = Self(Server::new());
        sentinel.launch_sentinel(&format!(
            "sentinel monitor main 127.0.0.1 {} 1\nsentinel down-after-milliseconds main 1500\nsentinel failover-timeout main 3000",
            primary.0.port
        ));
        sentinel
    }

    pub fn launch(&self, settings: &str) {
        let usual = "save \"\"\ndatabases 1000\nunixsocket socket\nunixsocketperm 777\nrepl-diskless-sync-delay 0";
        self.launch_with(&format!("{usual}\n{settings}"), "");
    }

    pub fn launch_sentinel(&self, settings: &str) {
        self.launch_with(settings, "--sentinel");
    }

    fn launch_with(&self, settings: &str, flag: &str) {
        self.0.write("redis.conf", format!("port {}\nbind 127.0.0.1\n{settings}\n", self.0.port));
        let arguments = format!("redis.conf {flag}");
        self.0.launch(&program("redis-server", "LOCKRUN_TEST_REDIS", []), &arguments);
    }

    pub fn replica(&self) -> Self {
        let replica = Self::start(&format!("replicaof 127.0.0.1 {}", self.0.port));
        eventually("the replica is in sync", || {
            self.ask("WAIT 1 10") == "1"
                && replica.ask("INFO replication").contains("link_status:up")
        });
        replica
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.0.port)
    }

    /// Words are split at spaces.
    pub fn ask(&self, command: &str) -> String {
        output(
            Command::new("redis-cli")
                .args(["-p", &self.0.port.to_string()])
                .args(command.split(' ')),
        )
    }

    pub fn statistic(&self, name: &str) -> u64 {
        let info = self.ask("INFO all");
        info.lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.trim().parse().ok())
            .expect(name)
    }

    /// Until then it admits no newcomer.
    pub fn settled(self) -> Self {
        eventually("Redis is two seconds old", || self.statistic("uptime_in_seconds") >= 2);
        self
    }
}
