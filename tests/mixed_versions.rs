//! This build beside the last release, each way round. `scripts/mixed-versions` runs it.

#[allow(dead_code)]
#[path = "suite/support/mod.rs"]
mod support;

use support::eventually;
use support::process::{Running, all_clean};
use support::world::{Kind, World};

fn released() -> String {
    std::env::var("LOCKRUN_TEST_RELEASED").expect("run scripts/mixed-versions")
}

/// On every store, with each build as `one` in turn.
fn both_ways(test: impl Fn(&World, &str, &str)) {
    let released = released();
    for kind in [Kind::Local, Kind::Redis, Kind::Postgres] {
        for (one, other) in [(released.as_str(), "lockrun"), ("lockrun", released.as_str())] {
            println!("{kind:?}: {one}, then {other}");
            test(&World::new(kind), one, other);
        }
    }
}

fn hold(w: &World, program: &str, options: &str, name: &str) -> Running {
    let holder = w.start_script(&format!("exec {program} {options} -- hold {name}"));
    w.pid(name);
    holder
}

#[test]
fn each_excludes_sees_and_stops_the_other() {
    both_ways(|w, one, other| {
        // This makes the schema on PostgreSQL.
        w.run("-k schema --once v1 -- true").clean();
        let holder = hold(w, one, "-k a", "first");
        w.script(&format!("{other} -k a -- true")).says(75, &[&format!("pid {}", holder.pid())]);
        w.script(&format!("{other} -k a --shared -- true")).exits(75);
        let waiter = w.start_script(&format!("{other} -k a -w 25 -- true"));
        w.script(&format!("{other} stop -k a")).clean();
        holder.finish().exits(122);
        waiter.finish().clean();

        let _sharer = hold(w, one, "-k s --slots 2", "one");
        let _second = hold(w, other, "-k s --slots 2", "other");
        for program in [one, other] {
            w.script(&format!("{program} -k s --slots 2 -- true")).exits(75);
        }
    });
}

#[test]
fn a_crowd_of_both_never_overlaps() {
    both_ways(|w, one, other| {
        let run =
            |index: usize| format!("{} -k a -w 25 -- work w{index} 2", [one, other][index % 2]);
        all_clean((0..8).map(|index| w.start_script(&run(index))).collect::<Vec<_>>());
        assert_eq!((w.spans().len(), w.most_at_once()), (8, 1));
    });
}

#[test]
fn each_honours_the_others_records() {
    both_ways(|w, one, other| {
        w.script(&format!("{one} -k a --once v1 -- true")).clean();
        w.script(&format!("{other} -k a --once v2 -- true")).clean();
        for (program, id) in [(other, "v1"), (one, "v2"), (one, "v1")] {
            w.script(&format!("{program} -k a --once {id} -- false")).says(0, &["skipped"]);
        }
        assert_eq!(w.history("a").len(), 2);
        w.script(&format!("{one} -k r --rate 2/1h -- {other} -k r --rate 2/1h -- true")).clean();
        for program in [one, other] {
            w.script(&format!("{program} -k r --rate 2/1h -- true")).says(75, &["used up"]);
        }
    });
}

#[test]
fn a_fixed_lease_keeps_the_release_out_while_its_holder_lives() {
    both_ways(|w, one, other| {
        let handle = w.script(&format!("{one} acquire -k a --for 1h")).clean();
        w.script(&format!("{other} -k a -- true")).exits(75);
        w.run(&format!("release {handle}")).clean();
        eventually("it is free", || w.script(&format!("{other} -k a -- true")).code == 0);
    });
}
