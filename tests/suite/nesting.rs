//! A lockrun inside a job.

use crate::prelude::*;

on_every_store! {
    fn a_nested_call_gets_the_jobs_lock_and_fence(w = World::new) {
        let fences = w.run("-k a -c 'echo $LOCKRUN_FENCE; lockrun -k a -- lockrun -k a -s -- printenv LOCKRUN_FENCE'").clean();
        assert_eq!(fences.lines().next(), fences.lines().nth(1));
        let _other = w.hold("-k b", "other");
        w.run("-k a -- lockrun -k a -k b -- true").exits(75);
        w.run("-k a -s -- lockrun -k a -w forever -- true").says(64, &["holds a shared"]);
    }

    fn nested_calls_exclude_one_another(w = World::new) {
        w.run("-k a -c 'for n in 1 2 3 4; do lockrun -k a -w 25 -- work w$n 5 & done; wait'").clean();
        assert_eq!((w.spans().len(), w.most_at_once()), (4, 1));
    }

    fn a_leftover_gets_no_pass(w = World::new) {
        w.run("-k a -c '(hold leftover; lockrun -q -k a -- true; echo $? >code) &'").clean();
        let _holder = w.hold("-k a", "second");
        w.finish_job("leftover");
        eventually("the leftover was busy", || w.read("code") == "75");
    }

    fn a_nested_job_is_stopped_before_the_outer_lock_is_released(w = World::new) {
        let outer = w.start_until("-k a -c '(lockrun -k a -- work inner; echo $? >code) 2>said & hold outer'", "inner.pid");
        let next = w.queue("-k a -- work next 1", 1);
        w.finish_job("outer");
        outer.finish().clean();
        next.finish().clean();
        eventually("the nested call has lost its lock", || w.read("code") == "122");
        assert_eq!(w.most_at_once(), 1);
    }

    fn the_pass_is_only_for_the_same_store(w = World::new) {
        let _holder = w.hold("-k a", "first");
        w.run("--url file://$PWD/other -k a -- lockrun -k a -- true").exits(75);
    }
}
