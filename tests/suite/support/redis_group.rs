//! Redis servers that fail over, with steady writes: three sentinels that watch a primary and two
//! replicas, or a cluster of three primaries with a replica each.

use super::redis_node::{Node, Wiring};
use super::writer::Writer;
use super::{certificates, eventually, timers};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Topology {
    Sentinel,
    Cluster,
}

/// The slots of the keys `b` and `c`. Each is all that its shard has, so that every other key is
/// on the first shard, and a test need strike only that.
const LONE_SLOTS: [u16; 2] = [3300, 7365];

pub struct Group {
    /// Each is a primary and its replicas. Sentinels watch just one.
    pub shards: Vec<Vec<Node>>,
    pub sentinels: Vec<Node>,
    wiring: Wiring,
    _writers: Vec<Writer>,
}

impl Group {
    pub fn start(topology: Topology, wiring: Wiring) -> Self {
        let (shards, sentinels) = match topology {
            Topology::Sentinel => start_watched(wiring),
            Topology::Cluster => (start_cluster(wiring), Vec::new()),
        };
        let write = |node: &Node| Writer::redis(node.redis.0.port, "INCR a\nINCR b\nINCR c");
        let _writers = shards.iter().flatten().map(write).collect();
        let group = Self { shards, sentinels, wiring, _writers };
        group.wait_until_well();
        group
    }

    /// Names the sentinels, or a node of the last shard.
    pub fn url(&self) -> String {
        if self.sentinels.is_empty() {
            return self.url_of(&self.shards[2][0]);
        }
        let hosts: Vec<_> = self.sentinels.iter().map(Node::address).collect();
        self.format_url("+sentinel", &(hosts.join(",") + "/main"))
    }

    pub fn url_of(&self, node: &Node) -> String {
        self.format_url("", &node.address())
    }

    fn format_url(&self, variant: &str, place: &str) -> String {
        if self.wiring.has_tls() {
            format!("rediss{variant}://{place}?cacert={}", certificates::path("ca.crt"))
        } else {
            format!("redis{variant}://{place}")
        }
    }

    /// Only while the group is well.
    pub fn primary(&self, shard: usize) -> &Node {
        self.shards[shard].iter().find(|node| node.is_primary()).expect("a primary")
    }

    pub fn replica(&self, shard: usize) -> &Node {
        self.shards[shard].iter().find(|node| !node.is_primary()).expect("a replica")
    }

    /// Asks for a planned failover, and does not wait for it.
    pub fn begin_failover(&self, shard: usize) {
        eventually("a failover begins", || match self.sentinels.first() {
            Some(sentinel) => sentinel.ask("SENTINEL FAILOVER main") == "OK",
            None => self.replica(shard).ask("CLUSTER FAILOVER") == "OK",
        });
    }

    /// Waits until another node of the shard is its primary, and most sentinels say so.
    pub fn successor(&self, shard: usize, old: &Node) -> &Node {
        let mut found = None;
        eventually("a replica is promoted", || {
            found = self.shards[shard].iter().find(|node| {
                node.port != old.port
                    && node.is_primary()
                    && self.sentinels_naming(node) * 2 >= self.sentinels.len()
            });
            found.is_some()
        });
        found.unwrap()
    }

    /// Makes a former primary a replica. Sentinels would too, but only after ten seconds or so.
    pub fn demote(&self, old: &Node, new: &Node) {
        if !self.sentinels.is_empty() {
            eventually("the sentinels agree", || self.sentinels_naming(new) == 3);
            old.ask(&format!("REPLICAOF 127.0.0.1 {}", new.port));
        }
    }

    fn sentinels_naming(&self, node: &Node) -> usize {
        let names_it = |sentinel: &&Node| {
            let address = sentinel.ask("SENTINEL get-master-addr-by-name main");
            address.ends_with(&node.port.to_string())
        };
        self.sentinels.iter().filter(names_it).count()
    }

    /// Waits until the group could fail over.
    pub fn wait_until_well(&self) {
        for shard in &self.shards {
            eventually("every replica has the stream of writes", || {
                let primaries: Vec<_> = shard.iter().filter(|node| node.is_primary()).collect();
                matches!(primaries[..], [primary] if primary.streaming_replicas() == shard.len() - 1)
            });
        }
        for sentinel in &self.sentinels {
            eventually("each sentinel knows the others, the primary and a replica", || {
                let primary = sentinel.ask("SENTINEL master main");
                primary.contains("\nflags\nmaster\n")
                    && primary.contains("num-other-sentinels\n2")
                    && sentinel.ask("SENTINEL replicas main").contains("master-link-status\nok")
            });
        }
        for node in self.shards.iter().flatten().filter(|_| self.sentinels.is_empty()) {
            eventually("each node knows the whole cluster", || {
                let nodes = node.ask("CLUSTER NODES");
                nodes.matches("slave").count() == 3
                    && !nodes.contains("fail")
                    && node.ask("CLUSTER INFO").contains("cluster_state:ok")
            });
        }
    }

    /// Silences every link between these processes and the others. Needs `Wiring::Proxied`.
    pub fn cut_off(&self, nodes: &[&Node], clients: &[i32]) {
        let side: Vec<_> = nodes.iter().map(|node| node.pid()).chain(clients.to_vec()).collect();
        for node in self.shards.iter().flatten().chain(&self.sentinels) {
            node.hear_only_its_own_side(&side);
        }
    }
}

fn start_watched(wiring: Wiring) -> (Vec<Vec<Node>>, Vec<Node>) {
    let primary = Node::start(wiring, "");
    let address = format!("127.0.0.1 {}", primary.port);
    let [one, other] = [(); 2].map(|()| Node::start(wiring, &format!("replicaof {address}")));
    // A sentinel that misses them at first looks again only after ten seconds.
    eventually("the replicas are in sync", || {
        [&one, &other].iter().all(|node| node.ask("INFO replication").contains("link_status:up"))
    });
    let timers = timers::if_shortened(
        "sentinel down-after-milliseconds main 1200\nsentinel failover-timeout main 3000",
    );
    let watch = format!("sentinel monitor main {address} 2\n{timers}");
    let sentinels = (0..3).map(|_| Node::start_sentinel(wiring, &watch)).collect();
    (vec![vec![primary, one, other]], sentinels)
}

fn start_cluster(wiring: Wiring) -> Vec<Vec<Node>> {
    let start =
        || Node::start_in_cluster(wiring, timers::if_shortened("cluster-node-timeout 1500"));
    let shards: Vec<_> = (0..3).map(|_| vec![start(), start()]).collect();
    let most = (0..16384).filter(|slot| !LONE_SLOTS.contains(slot)).collect();
    for (shard, slots) in shards.iter().zip([most, vec![LONE_SLOTS[0]], vec![LONE_SLOTS[1]]]) {
        let slots: String = slots.iter().map(|slot| format!(" {slot}")).collect();
        assert_eq!(shard[0].ask(&format!("CLUSTER ADDSLOTS{slots}")), "OK");
    }
    let nodes: Vec<_> = shards.iter().flatten().collect();
    for (index, node) in nodes.iter().enumerate() {
        node.ask(&format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
        // Gossip would introduce them too, but slowly with the default timers.
        nodes[..index].iter().for_each(|earlier| node.meet(earlier));
    }
    for shard in &shards {
        let follow = format!("CLUSTER REPLICATE {}", shard[0].ask("CLUSTER MYID"));
        eventually("a replica knows its primary", || shard[1].ask(&follow) == "OK");
    }
    shards
}
