//! One Redis server loads slowly, evicts, or forgets.

use super::scenario::Scenario;
use crate::prelude::*;
use crate::support::proxy::Proxy;
use crate::support::redis::Redis;
use crate::support::writer::Writer;

fn start_busy(settings: &str) -> (Redis, Writer) {
    let server = Redis::start(settings);
    let writer = Writer::redis(server.0.port, "INCR writes");
    (server, writer)
}

for_each! {
    [with_the_locks: true, from_before_the_locks: false]

    fn a_snapshot_takes_three_seconds_to_load(has_the_locks: bool) {
        let (server, _writer) =
            start_busy("key-load-delay 30000\nloading-process-events-interval-bytes 1024\nrdbcompression no");
        let filler: String = (0..100).map(|key| format!(" {key} {}", "x".repeat(1024))).collect();
        server.ask(&format!("MSET{filler}"));
        server.ask("SAVE");
        let scenario = Scenario::new(&server.url(), 30).begin();
        if has_the_locks {
            server.ask("SAVE");
        }
        server.0.stop("KILL");
        server.0.start();
        assert_eq!(server.statistic("loading"), 1);
        eventually("it has loaded", || server.statistic("loading") == 0);
        scenario.carries_on();
    }
}

for_each! {
    [volatile_lru: "volatile-lru", volatile_ttl: "volatile-ttl", volatile_random: "volatile-random"]

    fn a_full_server_evicts(policy: &str) {
        let (server, _writer) = start_busy(&format!("maxmemory 5mb\nmaxmemory-policy {policy}"));
        let scenario = Scenario::new(&server.url(), 30).begin();
        // A cache that fills the whole server about twice a second.
        let cache = "for _ = 1, 50 do redis.call('SETEX', 'cache' .. redis.call('INCR', 'cached'), 3600, string.rep('x', 10000)) end";
        let _cache = Writer::redis(server.0.port, &format!("EVAL \"{cache}\" 0"));
        eventually("it has evicted all that it had", || server.statistic("evicted_keys") > 1000);
        scenario.carries_on();
    }
}

#[test]
fn a_job_gets_no_grace_once_another_has_its_lock() {
    let (server, _writer) = start_busy("");
    let link = Proxy::to(server.0.port);
    let url = format!("redis://127.0.0.1:{}", link.port);
    let mut scenario = Scenario::new(&server.url(), 30).begin_with_holders_at(&url);
    link.set(Link::Stalled);
    server.ask("FLUSHALL");
    scenario.add_newcomers();
    scenario.wait_until_rivals_have_every_lock();
    link.set(Link::Open);
    scenario.gets_no_grace();
}
