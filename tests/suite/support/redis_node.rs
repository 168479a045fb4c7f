//! One Redis server or sentinel among several, and the way that the others reach it.

use super::certificates;
use super::process::has_connection_from;
use super::proxy::Proxy;
use super::redis::Redis;
use super::server::{Server, free_port};

#[derive(Clone, Copy, PartialEq)]
pub enum Wiring {
    Plain,
    /// Nodes announce their addresses, though their certificates have only a name.
    Tls,
    /// A cluster's nodes announce that name.
    TlsByName,
    /// Nodes announce proxies, so that links can be silenced.
    Proxied,
}

impl Wiring {
    pub fn has_tls(self) -> bool {
        matches!(self, Self::Tls | Self::TlsByName)
    }
}

pub struct Node {
    /// Its own port is plain and direct, for the tests' own questions.
    pub redis: Redis,
    /// The port that it announces.
    pub port: u16,
    wiring: Wiring,
    /// In front of its port, and then of its cluster bus.
    proxies: Vec<Proxy>,
}

impl Node {
    pub fn start(wiring: Wiring, settings: &str) -> Self {
        let (node, wired) = Self::prepare(wiring);
        node.redis.launch(&format!("{wired}\nreplica-announce-port {}\n{settings}", node.port));
        node
    }

    pub fn start_sentinel(wiring: Wiring, settings: &str) -> Self {
        let (node, wired) = Self::prepare(wiring);
        let announce = format!("sentinel announce-port {}", node.port);
        node.redis.launch_sentinel(&format!("{wired}\n{announce}\n{settings}"));
        node
    }

    pub fn start_in_cluster(wiring: Wiring, settings: &str) -> Self {
        let (mut node, wired) = Self::prepare(wiring);
        let announce = match wiring {
            Wiring::Plain | Wiring::Tls => String::new(),
            Wiring::TlsByName => {
                "cluster-announce-hostname localhost\ncluster-preferred-endpoint-type hostname"
                    .into()
            }
            Wiring::Proxied => {
                node.proxies.push(Proxy::to(node.redis.0.port + 10_000));
                let (port, bus) = (node.port, node.bus_port());
                format!("cluster-announce-port {port}\ncluster-announce-bus-port {bus}")
            }
        };
        node.redis.launch(&format!("{wired}\ncluster-enabled yes\n{announce}\n{settings}"));
        node
    }

    /// A node that has not started, and the settings that its wiring needs.
    fn prepare(wiring: Wiring) -> (Self, String) {
        let server = Server::new();
        let (mut port, mut proxies, mut settings) = (server.port, Vec::new(), String::new());
        if wiring.has_tls() {
            certificates::install(&server, ".", "server");
            port = free_port();
            settings = format!(
                "tls-port {port}\ntls-cert-file server.crt\ntls-key-file server.key\ntls-ca-cert-file ca.crt\n\
                 tls-auth-clients no\ntls-replication yes\ntls-cluster yes"
            );
        } else if wiring == Wiring::Proxied {
            proxies.push(Proxy::to(port));
            port = proxies[0].port;
        }
        (Self { redis: Redis(server), port, wiring, proxies }, settings)
    }

    pub fn address(&self) -> String {
        format!("{}:{}", if self.wiring.has_tls() { "localhost" } else { "127.0.0.1" }, self.port)
    }

    fn bus_port(&self) -> u16 {
        self.proxies.get(1).map_or(self.port + 10_000, |proxy| proxy.port)
    }

    pub fn meet(&self, other: &Self) {
        let meet = format!("CLUSTER MEET 127.0.0.1 {} {}", other.port, other.bus_port());
        assert_eq!(self.ask(&meet), "OK");
    }

    pub fn ask(&self, command: &str) -> String {
        self.redis.ask(command)
    }

    pub fn pid(&self) -> i32 {
        self.redis.statistic("process_id") as i32
    }

    pub fn crash(&self) {
        self.redis.0.stop("KILL");
    }

    /// Asked twice if need be, since a sentinel drops a node's clients when it changes its role.
    fn replication(&self) -> String {
        let first = std::process::Command::new("redis-cli")
            .args(["-p", &self.redis.0.port.to_string(), "INFO", "replication"])
            .output()
            .unwrap();
        match first.status.success() {
            true => String::from_utf8_lossy(&first.stdout).into_owned(),
            false => self.ask("INFO replication"),
        }
    }

    pub fn is_primary(&self) -> bool {
        self.replication().contains("role:master")
    }

    /// A replica acknowledges nothing until its snapshot is loaded.
    pub fn streaming_replicas(&self) -> usize {
        let info = self.replication();
        let streams = |line: &&str| line.contains("state=online") && !line.contains("offset=0,");
        info.lines().filter(streams).count()
    }

    /// There are two sides: the processes listed, and all others.
    pub fn hear_only_its_own_side(&self, listed: &[i32]) {
        assert!(self.wiring == Wiring::Proxied);
        let is_listed = listed.contains(&self.pid());
        for proxy in &self.proxies {
            let (listed, port) = (listed.to_vec(), proxy.port);
            proxy.silence_clients(move |client| {
                has_connection_from(&listed, client, port) != is_listed
            });
        }
    }
}
