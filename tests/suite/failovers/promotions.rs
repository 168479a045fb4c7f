//! A PostgreSQL standby is promoted, or is down.

use super::postgres::{Schema, scenario};
use crate::prelude::*;
use crate::support::postgres_pair::Pair;
use crate::support::postgres_pair::Replication::{self, Asynchronous, Synchronous};
use crate::support::proxy::Proxy;

fn switch_over(replication: Replication, schema: Schema) {
    let mut pair = Pair::start(replication);
    let scenario = scenario(&pair.url(pair.primary.0.port), schema).begin();
    pair.primary.0.stop("INT");
    pair.promote();
    pair.rebuild_standby();
    scenario.carries_on();
}

/// `link` is how clients reach the old primary.
fn promote_in_silence(pair: &mut Pair, link: &Proxy) {
    pair.catch_up();
    link.set(Link::Stalled);
    pair.stream.set(Link::Stalled);
    pair.promote();
}

for_each! {
    [with_the_schema: Schema::Present, without_it: Schema::Absent]

    fn a_switchover(schema: Schema) {
        switch_over(Asynchronous, schema);
    }

    fn a_switchover_to_a_synchronous_standby(schema: Schema) {
        switch_over(Synchronous, schema);
    }

    fn the_primary_goes_silent_and_the_standby_is_promoted(schema: Schema) {
        let mut pair = Pair::start(Asynchronous);
        let link = Proxy::to(pair.primary.0.port);
        let scenario = scenario(&pair.url(link.port), schema).begin();
        promote_in_silence(&mut pair, &link);
        scenario.carries_on();
    }

    fn a_newcomer_that_knows_only_the_promoted_standby_is_kept_out(schema: Schema) {
        let mut pair = Pair::start(Asynchronous);
        let link = Proxy::to(pair.primary.0.port);
        let mut scenario = scenario(&pair.url(link.port), schema).begin();
        promote_in_silence(&mut pair, &link);
        scenario.w.url = pair.primary.url("postgres");
        scenario.carries_on();
    }

    fn holders_that_cannot_reach_the_promoted_standby_are_dead_before_others_start(schema: Schema) {
        let mut pair = Pair::start(Asynchronous);
        let link = Proxy::to(pair.primary.0.port);
        let old_only = format!("postgres://postgres@127.0.0.1:{}/postgres", link.port);
        let mut scenario = scenario(&pair.url(link.port), schema).begin_with_holders_at(&old_only);
        promote_in_silence(&mut pair, &link);
        scenario.w.url = pair.primary.url("postgres");
        scenario.ends_before_rivals_start();
    }

    fn a_synchronous_standby_has_the_newest_lock_and_record(schema: Schema) {
        let mut pair = Pair::start(Synchronous);
        let link = Proxy::to(pair.primary.0.port);
        let mut scenario = scenario(&pair.url(link.port), schema).begin();
        // Whatever lockrun does not wait for is still on its way when the primary goes silent.
        pair.stream.delay_round_trips(Duration::from_millis(400));
        let once = "-k once --once v1 -w forever -c 'echo ran >>once'";
        let recorded = (schema == Schema::Present).then(|| scenario.start(once));
        scenario.add_holder("x-newest");
        let recorded = recorded.map(|run| run.finish().exits(0));
        scenario.wait_for_holders();
        pair.stream.set(Link::Cut);
        link.set(Link::Stalled);
        pair.promote();
        scenario.add_rival("x-newest");
        if recorded.is_some() {
            scenario.run(once).exits(0);
            assert_eq!(scenario.w.read("once"), "ran");
        }
        scenario.carries_on();
    }

    fn no_lock_is_left_behind_while_the_synchronous_standby_is_down(schema: Schema) {
        let pair = Pair::start(Synchronous);
        let scenario = scenario(&pair.primary.url("postgres"), schema);
        scenario.run("-k a -w forever -- true").exits(0);
        pair.standby.0.stop("QUIT");
        let requests = ["-k a", "-k b -k c", "-k d --shared", "-k e --slots 1", "-k f --once v1", "-k g --rate 9/1s"];
        let start = |request| scenario.start(&format!("{request} --wait 2 -- sleep 0.2"));
        for runs in requests.map(|request| [start(request), start(request)]) {
            // One of the two is in line behind the other, and may give up.
            let [first, second] = runs.map(Running::finish);
            let codes = [first.code.min(second.code), first.code.max(second.code)];
            assert!(matches!(codes, [0 | 69, 0 | 69 | 121]), "{first:?} {second:?}");
        }
        let free_by = Instant::now() + scenario.lease + Duration::from_secs(1);
        eventually("no advisory lock is left", || {
            assert!(Instant::now() < free_by, "a lock outlived its run by more than a lease");
            pair.primary.ask("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'") == "0"
        });
        pair.standby.0.start();
        // A lease that waited for the standby must not count from now.
        let left = free_by.saturating_duration_since(Instant::now()).as_secs() + 2;
        scenario.run(&format!("$(printf -- '-k %s ' a b c d e f g) --wait {left} -- true")).exits(0);
    }
}
