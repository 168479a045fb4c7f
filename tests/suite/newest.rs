//! `--supersede` and `--replace`: the last to arrive wins.

use crate::prelude::*;
use crate::support::postgres::Postgres;

on_every_store! {
    fn only_earlier_waiters_that_asked_for_it_are_superseded(w = World::new) {
        let holder = w.start_until("-k a --supersede -- work first", "first.pid");
        let plain = w.queue("-k a -- work plain 1", 1);
        let older = w.queue("-k a --supersede --events events -- work older 1", 2);
        let newer = w.start("-k a --supersede --label 'commit 2' -- work newer 1");
        older.finish().says(75, &["superseded", "commit 2"]);
        assert!(w.read("events").contains(r#""outcome":"superseded""#));
        eventually("the newer one is in line", || w.status("a")["waiting"][1]["label"] == "commit 2");
        assert_eq!(w.run("status --json").clean().matches("\"key\"").count(), 1);
        w.finish_job("first");
        all_clean([holder, plain, newer]);
        assert_eq!(w.spans().into_keys().collect::<Vec<_>>(), ["first", "newer", "plain"]);
    }

    fn the_last_replacer_finishes_though_the_holder_is_slow_to_stop(w = World::new) {
        let holder = w.start_until("-k a --grace 1h -c 'trap \"\" TERM; hold first'", "first.pid");
        let older = w.queue("-k a --replace -- work older 1", 1);
        let newer = w.start("-k a --replace -- work newer 20");
        older.finish().says(75, &["superseded"]);
        w.finish_job("first");
        holder.finish().exits(122);
        newer.finish().clean();
        assert_eq!(w.spans().into_keys().collect::<Vec<_>>(), ["newer"]);
    }

    fn a_dead_superseder_holds_up_no_newer_one(w = World::new) {
        let holder = w.hold("-k a", "first");
        let dead = w.queue("-k a --supersede -- true", 1);
        kill_together(&[vec![dead.pid()], children(dead.pid())].concat());
        let newer = w.start("-k a --supersede -w 20 -- true");
        w.finish_job("first");
        all_clean([holder, newer]);
    }
}

#[test]
fn the_newest_wins_though_postgresql_has_no_place_left_for_waiters() {
    // A quarter of the connections are places.
    let server = Postgres::start("max_connections = 28").settled();
    let w = World::on(Store::Postgres(server.into()));
    let _other = w.hold("-k a", "other");
    let _crowd: Vec<_> = (1..=7).map(|place| w.queue("-k a -- true", place)).collect();
    let holder = w.hold("-k b", "first");
    let older = w.start("-k b --supersede --events events -- echo older");
    eventually("it waits", || w.read("events").contains("waiting"));
    let newer = w.start("-k b --supersede -- echo newer");
    older.finish().says(75, &["superseded"]);
    w.finish_job("first");
    holder.finish().clean();
    assert_eq!(newer.finish().clean(), "newer");
}
