//! Fixed leases, their owners, and the runs inside them.

use crate::prelude::*;
use crate::run::outside_client;

/// Kills every process of the test, as the end of a container does.
fn kill_holders(w: &World) {
    eventually("no holder is left", || {
        kill_together(&w.processes());
        w.processes().is_empty()
    });
}

fn fence(handle: &str) -> &str {
    handle.split('.').next().unwrap()
}

fn ends(w: &World) -> String {
    w.status("a")["holders"][0]["ends"].as_str().unwrap().to_owned()
}

on_every_store! {
    fn a_fixed_lease_outlives_its_holder_on_every_key(w = World::new) {
        let handle = w.run("acquire -k a -k b --for 1h --ttl 1").clean();
        kill_holders(&w);
        w.run("-k a -w 1.5 -- true").says(121, &["held by acquire", "59m"]);
        w.run("-k b --shared -- true").exits(75);
        let next = w.queue("-k a -k b -- true", 1);
        w.run(&format!("release {handle}")).clean();
        next.finish().clean();
        w.run(&format!("release {handle}")).says(122, &["unprotected"]);
    }

    fn a_signal_to_the_holder_leaves_the_lease(w = World::new) {
        w.run("acquire -k a --for 1h").clean();
        send(w.holder_pid("a"), SIGTERM);
        eventually("the holder has gone", || w.processes().is_empty());
        w.run("-k a -- true").exits(75);
    }

    fn a_lease_with_no_holder_ends_by_itself_and_is_swept(w = World::new) {
        w.run("acquire -k a --for 2").clean();
        kill_holders(&w);
        w.run("-k a -w 10 -- true").clean();
        match w.kind {
            Kind::Local => assert!(!w.script("ls locks").clean().contains("lease")),
            Kind::Redis => eventually("no key is left", || w.ask("DBSIZE") == "0"),
            Kind::Postgres => assert_eq!(w.ask("SELECT count(*) FROM lockrun.leases"), "0"),
        }
    }

    fn a_handle_needs_no_url_beside_its_holder_and_never_guesses_elsewhere(w = World::new) {
        let release = |handle: &str| w.script(&format!("LOCKRUN_URL=file://$PWD/other lockrun release {handle}"));
        release(&w.run("acquire -k 'a b.c' --for 1h").clean()).clean();
        let handle = w.run("acquire -k 'a b.c' --for 1h").clean();
        kill_holders(&w);
        release(&handle).says(69, &["--url"]);
        w.run(&format!("release {handle}")).clean();
    }

    fn an_owner_keeps_its_fence_and_slot_and_can_only_lengthen(w = World::new) {
        let _other = w.hold("-k a --slots 2", "other");
        let first = w.run("acquire -k a --slots 2 --for 1h --owner me").clean();
        w.finish_job("other");
        eventually("only the lease is left", || w.status("a")["holders"].as_array().unwrap().len() == 1);
        let first_end = ends(&w);
        let again = w.script("LOCKRUN_OWNER=me lockrun acquire -k a --slots 2 --for 1m").clean();
        assert_eq!((fence(&again), ends(&w)), (fence(&first), first_end.clone()));
        let wider = w.run("acquire -k a -k b --slots 2 --for 2h --owner me").clean();
        assert!(fence(&wider) == fence(&first) && ends(&w) > first_end);
        let seen = w.run("-k a --slots 2 --owner me -c 'echo $LOCKRUN_SLOT $LOCKRUN_FENCE'").clean();
        assert_eq!(seen, format!("1 {}", fence(&first)));
        w.run("acquire -k a --for 1h --owner me").says(64, &["slot", "exclusive"]);
        w.run("-k a --owner me -- true").says(64, &["slot", "exclusive"]);
        w.run("-k a --slots 1 --owner me -- true").says(64, &["slot 1"]);
        w.run("release -k a --owner you").says(122, &["you has no lease"]);
        w.run("release -k a --owner me").clean();
        w.run("-k a -k b -- true").clean();
    }

    fn a_job_can_lengthen_the_lease_that_it_runs_in(w = World::new) {
        let first = w.run("acquire -k a --for 1m --owner me").clean();
        let first_end = ends(&w);
        kill_holders(&w);
        let again = w.run("-k a --owner me -- lockrun acquire -k a --for 1h --owner me").clean();
        assert!(fence(&again) == fence(&first) && ends(&w) > first_end);
        w.run("release -k a --owner me").clean();
        assert_eq!(w.run("status --json").clean(), "[]");
    }

    fn a_key_that_joins_a_lease_keeps_other_software_out(w = World::new) {
        w.run("acquire -k b --for 1h --owner me").clean();
        w.run("acquire -k a -k b --for 1h --owner me").clean();
        w.run("-k a -w 0.5 -- true").exits(121);
        w.script(&outside_client(&w, false, "true")).exits(9);
        w.run("release -k b --owner me").clean();
        w.run("-k a -k b -- true").clean();
        eventually("the holders have gone", || w.processes().is_empty());
    }

    fn a_release_follows_every_key_that_has_joined(w = World::new) {
        for by_handle in [true, false] {
            let acquire = |keys| w.run(&format!("acquire {keys} --for 1h --owner me")).clean();
            let [first, ..] = ["-k a", "-k a -k b", "-k b -k c"].map(acquire);
            w.run(&format!("release {}", if by_handle { &first } else { "-k c --owner me" })).clean();
            w.run("-k a -k b -k c -- true").clean();
        }
    }

    fn a_key_that_was_not_lengthened_ends_on_time(w = World::new) {
        w.run("acquire -k a -k b --for 2 --owner me").clean();
        w.run("acquire -k a --for 1h --owner me").clean();
        w.run("-k b -w 10 -- true").clean();
        w.script(&outside_client(&w, false, "true")).exits(9);
    }

    fn a_leases_slot_has_room_for_one_job(w = World::new) {
        w.run("acquire -k a --slots 2 --for 1h --owner me").clean();
        let _inside = w.hold("-k a --slots 2 --owner me", "inside");
        w.run("-k a --slots 2 --owner me -- true").exits(75);
    }

    fn leases_and_runs_share_slots(w = World::new) {
        ["one", "two"].into_iter().for_each(|owner| drop(w.run(&format!("acquire -k a --slots 3 --for 1h --owner {owner}")).clean()));
        kill_holders(&w);
        assert_eq!(w.run("-k a --slots 3 -- printenv LOCKRUN_SLOT").clean(), "2");
        w.run("-k a --slots 2 -- true").exits(75);
        w.run("-k a -- true").exits(75);
        w.run("release -k a --owner one").clean();
        assert_eq!(w.run("-k a --slots 2 -- printenv LOCKRUN_SLOT").clean(), "0");
    }

    fn runs_inside_a_lease_exclude_one_another_and_keep_records(w = World::new) {
        w.run("-k a --owner me -- true").clean();
        w.run("acquire -k a --for 1h --owner me").clean();
        all_clean((0..4).map(|run| w.start(&format!("-k a -k b --owner me -w 25 -- work w{run} 3"))).collect::<Vec<_>>());
        assert_eq!((w.spans().len(), w.most_at_once()), (4, 1));
        w.run("-k a --owner me --once v1 -- lockrun -k a -- true").clean();
        w.run("-k a --owner me --once v1 -- false").says(0, &["skipped"]);
        w.run("-k a --owner you -- true").says(75, &["owner me"]);
    }

    fn release_and_stop_end_the_job_inside_and_wait_for_it(w = World::new) {
        for (name, command) in [("released", "release -k a --owner me"), ("stopped", "stop a")] {
            w.run("acquire -k a --for 1h --owner me").clean();
            let inside = w.start_until(&format!("-k a --owner me --ttl 1h -- work {name}"), &format!("{name}.pid"));
            let next = w.queue(&format!("-k a -- work after-{name} 1"), 1);
            let ender = w.start(command);
            let by = format!("pid {} on ", ender.pid());
            ender.finish().clean();
            assert_eq!(state(w.pid(name)), None);
            inside.finish().says(122, &if name == "stopped" { vec![&by[..]] } else { vec!["release"] });
            next.finish().clean();
        }
        assert_eq!(w.most_at_once(), 1);
    }

    fn a_job_inside_finishes_after_the_lease_has_run_out(w = World::new) {
        w.run("acquire -k a --for 3 --owner me").clean();
        let inside = w.start_until("-k a --owner me --ttl 2 -- work inside", "inside.pid");
        let next = w.queue("-k a -- work next 1", 1);
        eventually("the lease has run out", || w.run("status a").stdout.contains("ends with its last run"));
        w.run("-k a --owner me --shared -w 2.5 -- true").exits(121);
        w.finish_job("inside");
        all_clean([inside, next]);
        assert_eq!(w.most_at_once(), 1);
    }

    fn replace_waits_for_a_lease_and_force_removes_it(w = World::new) {
        w.run("acquire -k a --for 1h").clean();
        w.run("-k a --replace -w 1.5 -- true").exits(121);
        w.run("stop --force a").clean();
        w.run("-k a -w 5 -- true").clean();
        eventually("the holder has gone", || w.processes().is_empty());
    }

    fn acquire_with_a_pid_has_no_owner(w = World::new) {
        w.script("lockrun acquire -k a --pid $$ --owner me").says(64, &["--owner"]);
        w.run("acquire -k a --for 1h --owner me").clean();
        w.script("LOCKRUN_OWNER=me lockrun acquire -k a --pid $$").exits(75);
    }

    fn an_owner_and_a_label_stay_text(w = World::new) {
        let text = "a'); -- */ $$ \\ %7D \"é\" $(touch x)";
        w.run(&format!("acquire -k a --for 1h --owner {0} --label {0}", quote(text))).clean();
        let holder = w.status("a")["holders"][0].take();
        assert!(holder["owner"] == text && holder["label"] == text, "{holder}");
        w.run("-k a -- true").says(75, &[text]);
        w.run(&format!("release -k a --owner {}", quote(text))).clean();
    }
}
