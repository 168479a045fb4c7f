//! Fixed leases on local files, mostly with their guards dead.

use crate::file_sharing::among_users;
use crate::prelude::*;

/// Acquires a lease on the key `a`, and kills its guard as a reboot would.
fn unguarded(w: &World, options: &str) {
    w.run(&format!("acquire -k a {options}")).clean();
    let holders = w.status("a")["holders"].take();
    let guard = holders.as_array().unwrap().last().unwrap()["pid"].as_i64().unwrap() as i32;
    kill_together(&[guard]);
    eventually("the guard has gone", || state(guard).is_none_or(|state| state == 'Z'));
}

/// For `among_users`: `lease UID OPTIONS` is as `unguarded`.
const LEASE: &str = r#"
    lease() {
        uid=$1; shift; as $uid acquire -k a "$@" | tail -n 1
        kill -9 $(./lockrun status -k a --json | grep -o '"pid":[0-9]*' | tail -n 1 | cut -d: -f2)
        until flock -n locks/a.lock true; do sleep 0.01; done
    }
"#;

#[test]
fn a_lease_outlasts_its_guard_and_every_other_file() {
    let w = World::new(Kind::Local);
    unguarded(&w, "--for 1h --owner me");
    w.script("rm locks/a.lock locks/a.board; lockrun -k other -- true").clean();
    // So a cleaner that goes by age finds nothing to remove.
    assert_eq!(w.script("find locks -type f -newermt '+50 min' | wc -l").clean(), "1");
    assert!(w.run("status").stdout.contains("me"));
    w.run("-k a -- true").says(75, &["owner me"]);
    w.run("release -k a --owner me").clean();
    assert!(!w.path("locks/a.leases").exists());
}

#[test]
fn waiters_behind_a_lease_keep_their_order_and_leave_the_flock_free() {
    let w = World::new(Kind::Local);
    unguarded(&w, "--for 1h --owner me");
    let waiters =
        [1, 2, 3].map(|n| w.queue(&format!("-k a --label w{n} -c 'echo {n} >>order'"), n));
    w.script("for n in $(seq 50); do flock -n locks/a.lock true || exit; sleep 0.005; done")
        .clean();
    let waiting = w.status("a")["waiting"].take();
    assert_eq!(
        [0, 1, 2].map(|place| waiting[place]["label"].as_str().unwrap()),
        ["w1", "w2", "w3"]
    );
    w.run("release -k a --owner me").clean();
    all_clean(waiters);
    assert_eq!(w.read("order"), "1\n2\n3");
}

#[test]
fn the_slot_of_an_unguarded_lease_stays_taken() {
    let w = World::new(Kind::Local);
    unguarded(&w, "--slots 2 --for 1h --owner me");
    assert_eq!(w.run("-k a --slots 2 -c 'echo $LOCKRUN_SLOT'").clean(), "1");
    w.run("-k a --slots 1 -- true").exits(75);
    w.run("-k a -- true").exits(75);
    w.run("-k a --shared -- true").clean();
}

#[test]
fn acquiring_again_guards_the_lease_again() {
    let w = World::new(Kind::Local);
    unguarded(&w, "--for 1h --owner me");
    w.run("acquire -k a --for 1h --owner me").clean();
    eventually("flock is kept out", || w.script("flock -n locks/a.lock true").code == 1);
    assert_eq!(w.status("a")["holders"].as_array().unwrap().len(), 1);
    w.script("lockrun release -k a --owner me && flock -n locks/a.lock true").clean();
}

#[test]
fn runs_that_enter_one_lease_at_once_lose_no_change() {
    let w = World::new(Kind::Local);
    unguarded(&w, "--for 1h --owner me");
    let runs: Vec<_> =
        (0..8).map(|n| w.start(&format!("-k a -s --owner me -- hold run{n}"))).collect();
    let inside = || {
        let lease: serde_json::Value =
            serde_json::from_str(&w.script("cat locks/a.leases/*.json").clean()).unwrap();
        lease["info"]["fixed"]["inside"].as_object().unwrap().len()
    };
    (0..8).for_each(|n| assert!(w.pid(&format!("run{n}")) > 0));
    assert_eq!(inside(), 8);
    (0..8).for_each(|n| w.finish_job(&format!("run{n}")));
    all_clean(runs);
    assert_eq!(inside(), 0);
    w.run("release -k a --owner me").clean();
}

#[test]
fn an_ended_lease_is_swept_by_a_run_of_any_key() {
    for key in ["a", "other"] {
        let w = World::new(Kind::Local);
        unguarded(&w, "--for 2s");
        eventually("it has ended", || w.run("status -k a").stdout.contains("free"));
        assert!(w.path("locks/a.leases").exists());
        w.run(&format!("-k {key} -- true")).clean();
        assert!(!w.path("locks/a.leases").exists());
    }
}

#[test]
fn a_damaged_lease_keeps_everyone_out_until_it_is_forced() {
    let w = World::new(Kind::Local);
    unguarded(&w, "--for 1h");
    w.script("truncate -s 20 locks/a.leases/*.json").clean();
    w.run("-k a -- true").says(75, &["a.leases/"]);
    w.script("lockrun stop --force -k a && lockrun -k a -- true").clean();
}

#[test]
fn a_lease_on_a_raw_key_can_be_forced_and_leaves_the_file() {
    let w = World::new(Kind::Local);
    w.run("acquire --raw-key x.lock --for 1h").clean();
    w.run("--raw-key x.lock -- true").exits(75);
    assert!(w.run("status").stdout.contains("x.lock"));
    w.script("lockrun stop --force --raw-key x.lock && flock -w 20 x.lock true").clean();
    w.run("--raw-key x.lock -- true").clean();
}

#[test]
#[ignore = "needs root"]
fn users_share_a_key_but_end_only_their_own_leases() {
    for directory in ["-m 770 -g 3000", "-m 2775 -g 3000", "-m 1770 -g 3000", "-m 1777"] {
        let script = format!(
            "{LEASE} install -d {directory} locks
             lease 2001 -s --for 1h --owner one; lease 2002 -s --for 1h --owner two
             as 2002 release -k a --owner one; as 2002 stop --force -k a
             as 2001 stop -k a; as 2001 -k a -- true
             as 0 -k a -s --owner two -- true; as 2002 release -k a --owner two
             as 0 stop -k a
             lease 2001 --for 2s; as 2002 -k a -- true; as 2002 -k a -w 20 -- true
             as 2002 acquire -k a --for 1h | tail -n 1; as 2002 stop -k a"
        );
        let run = among_users(&World::new(Kind::Local), &script);
        assert_eq!(run.stdout, "0 0 69 69 69 75 0 0 0 0 75 0 0 0 ", "{directory}: {run:?}");
        assert!(run.stderr.contains("only that user or root"), "{run:?}");
    }
}

#[test]
#[ignore = "needs root"]
fn roots_lease_in_a_private_directory_binds_its_owner() {
    let script = format!(
        "{LEASE} install -d -m 700 -o 2001 locks
         lease 0 --for 1h; as 2001 -k a -- true; as 2001 stop -k a; as 0 stop -k a"
    );
    let run = among_users(&World::new(Kind::Local), &script);
    assert_eq!(run.stdout, "0 75 69 0 ", "{run:?}");
}

#[test]
#[ignore = "needs root"]
fn a_lease_that_cannot_be_kept_is_refused_with_the_remedy() {
    for (fault, cause) in [("fill", "No space"), ("mount -o remount,ro /var/tmp", "Read-only")] {
        let script = format!(
            "unset LOCKRUN_URL; {fault}
             as 0 acquire -k a --for 1h; as 0 acquire --raw-key x.lock --for 1h"
        );
        let run = among_users(&World::new(Kind::Local), &script);
        assert_eq!(run.stdout, "69 69 ", "{run:?}");
        let has_both = |line: &str| line.contains(cause) && line.contains("make that writable");
        assert!(run.stderr.lines().all(has_both), "{run:?}");
    }
}
