//! The promise, over random messages of signals, exits, renewals and deadlines.

use super::*;
use proptest::prelude::*;

#[derive(Clone, Debug)]
enum Happening {
    Renewed,
    Retaken,
    Dropped,
    Lost,
    Overtaken,
    StopRequested,
    Signal(Signal, Option<Target>),
    CommandEnds(Exit, bool),
    NestedCallsEnd,
    RestEnds,
}

fn happenings() -> impl Strategy<Value = Vec<(u64, Happening)>> {
    let signal =
        prop::sample::select(vec![SIGTERM, SIGINT, SIGHUP, SIGCONT, SIGKILL, libc::SIGUSR1]);
    let target = prop::sample::select(vec![None, Some(Target::Command), Some(Target::Group)]);
    let exit = prop::sample::select(vec![Exit::SUCCESS, Exit::Code(1), Exit::Signal(SIGTERM)]);
    let happening = prop_oneof![
        12 => Just(Happening::Renewed),
        1 => Just(Happening::Retaken),
        2 => Just(Happening::Dropped),
        1 => Just(Happening::Lost),
        1 => Just(Happening::Overtaken),
        1 => Just(Happening::StopRequested),
        3 => (signal, target).prop_map(|(signal, target)| Happening::Signal(signal, target)),
        2 => (exit, any::<bool>()).prop_map(|(exit, nested_calls)| Happening::CommandEnds(exit, nested_calls)),
        1 => Just(Happening::NestedCallsEnd),
        1 => Just(Happening::RestEnds),
    ];
    prop::collection::vec((prop_oneof![0..50u64, 0..1200u64], happening), 0..30)
}

/// A job that obeys only SIGSTOP, SIGCONT and SIGKILL, and what is true of its lock.
struct World {
    decider: Decider,
    rules: Rules,
    now: Moment,
    lease: Lease,
    dropped: bool,
    frozen: bool,
    killed: bool,
    command_ended: bool,
    nested_calls: bool,
    all_gone: bool,
    terminated_at: Option<Moment>,
    /// Something happened that calls for the job to be stopped.
    has_reason: bool,
}

impl World {
    fn apply(&mut self, event: Event) {
        for action in self.decider.step(self.now, event) {
            match action {
                Action::Send(Target::Tree, SIGSTOP) => self.frozen = true,
                Action::Send(Target::Tree, SIGCONT) => self.frozen = false,
                Action::Send(Target::Tree, SIGKILL) => self.killed = true,
                _ => {}
            }
        }
        if matches!(self.decider.phase, Phase::Stopping { .. }) {
            self.terminated_at.get_or_insert(self.now);
        }
        self.check();
    }

    /// Time passes, and the decider is woken only when it asked to be.
    fn pass(&mut self, span: Duration) {
        let until = self.now + span;
        while let Some(deadline) = self
            .decider
            .next_deadline(self.now)
            .filter(|&deadline| deadline <= until && !self.is_over())
        {
            self.now = deadline;
            self.apply(Event::Tick);
        }
        if !self.is_over() {
            self.now = until;
            self.check();
        }
    }

    fn is_over(&self) -> bool {
        self.decider.ending(self.now).is_some()
    }

    fn check(&mut self) {
        let guards = self.rules.on_lost != OnLost::Continue;
        self.has_reason |= guards && self.now >= self.lease.stop_at(self.rules.grace)
            || self.rules.time_up_at.is_some_and(|at| self.now >= at);
        assert!(
            self.has_reason || self.decider.phase == Phase::Running,
            "a healthy job was stopped"
        );
        if guards && !self.killed {
            assert!(self.now < self.lease.kill_at(), "the job outlived its lease");
            assert_eq!(
                self.frozen, self.dropped,
                "the job must be frozen exactly while its lock is dropped"
            );
        }
        assert!(
            self.killed || self.terminated_at.is_none_or(|at| self.now < at + self.rules.grace),
            "grace overran"
        );
        if self.is_over() {
            let may_leave_daemons =
                self.decider.phase == Phase::Running && !self.rules.wait_all && !self.nested_calls;
            assert!(
                self.command_ended && (self.all_gone || may_leave_daemons),
                "the lock was released under a running job"
            );
        } else {
            assert!(!self.all_gone || self.dropped, "the lock outlived its job");
        }
    }

    fn undergo(&mut self, happening: Happening) {
        let fresh = Lease { sent: self.now, ..self.lease };
        let event = match happening {
            Happening::Renewed | Happening::Retaken => {
                (self.lease, self.dropped) = (fresh, false);
                let retaken = matches!(happening, Happening::Retaken);
                self.has_reason |= retaken;
                Event::Lock(if retaken {
                    Report::Retaken(fresh, "gap".into())
                } else {
                    Report::Renewed(fresh)
                })
            }
            Happening::Dropped => {
                self.dropped = true;
                Event::Lock(Report::Dropped)
            }
            Happening::Lost | Happening::StopRequested => {
                self.has_reason = true;
                Event::Lock(if matches!(happening, Happening::Lost) {
                    Report::Lost("gone".into())
                } else {
                    Report::StopRequested("someone".into())
                })
            }
            Happening::Overtaken => {
                self.has_reason = true;
                self.apply(Event::Lock(Report::Overtaken("taken".into())));
                let may_go_on = self.rules.on_lost == OnLost::Continue;
                return assert!(self.killed || may_go_on, "a job had grace beside another's");
            }
            Happening::Signal(signal, target) => {
                self.frozen &= signal != SIGCONT;
                self.has_reason |= !matches!(signal, SIGCONT | libc::SIGUSR1);
                Event::Signal { signal, target, fatal: signal != SIGCONT }
            }
            Happening::CommandEnds(exit, nested_calls) if !self.command_ended => {
                (self.command_ended, self.nested_calls) = (true, nested_calls);
                self.has_reason |= matches!(exit, Exit::Signal(_));
                Event::CommandEnded { exit, nested_calls }
            }
            Happening::NestedCallsEnd => {
                self.nested_calls = false;
                Event::NestedCallsEnded
            }
            Happening::RestEnds if self.command_ended => {
                self.all_gone = true;
                Event::AllGone
            }
            Happening::CommandEnds(..) | Happening::RestEnds => Event::Tick,
        };
        let must_stop = matches!(event, Event::Lock(Report::Lost(_) | Report::Retaken(..)))
            && self.rules.on_lost != OnLost::Continue;
        self.apply(event);
        assert!(
            !must_stop || self.decider.phase != Phase::Running,
            "a job went on without its lock"
        );
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn the_job_and_its_lock_end_together(
        ttl in 1000..4000u64,
        grace in 1..3000u64,
        on_lost in prop::sample::select(vec![OnLost::Stop, OnLost::Retry, OnLost::Continue]),
        wait_all: bool,
        max_runtime in prop::option::weighted(0.2, 1..5000u64),
        happenings in happenings(),
    ) {
        let (millis, now) = (Duration::from_millis, Moment::default());
        let rules = Rules { stop_signal: SIGTERM, grace: millis(grace), on_lost, wait_all, time_up_at: max_runtime.map(|limit| now + millis(limit)) };
        let lease = Lease { sent: now, ttl: millis(ttl) };
        let mut world = World {
            decider: Decider::new(rules, Some(lease)), rules, now, lease, terminated_at: None, has_reason: false,
            dropped: false, frozen: false, killed: false, command_ended: false, nested_calls: false, all_gone: false,
        };
        for (gap, happening) in happenings {
            world.pass(millis(gap));
            if world.is_over() {
                return Ok(());
            }
            world.undergo(happening);
        }
        world.pass(millis(ttl));
        prop_assert!(world.is_over() || world.killed || on_lost == OnLost::Continue);
    }

    #[test]
    fn an_outage_of_a_third_of_the_lease_ends_before_the_job_is_stopped(ttl in 1000..600_000u64, grace in 0..600_000u64) {
        let lease = Lease { sent: Moment::default(), ttl: Duration::from_millis(ttl) };
        let answered = lease.renew_at() + lease.ttl / 3 + lease.ttl / 8;
        prop_assert!(answered < lease.stop_at(Duration::from_millis(grace)));
        prop_assert!(lease.kill_at() < lease.sent + lease.ttl);
    }
}

#[test]
fn the_group_is_spared_only_if_it_had_the_signal_that_ended_the_command() {
    let stops = |signals: &[Signal], exit| {
        let (now, grace, on_lost) = (Moment::default(), Duration::from_secs(10), OnLost::Stop);
        let rules =
            Rules { stop_signal: SIGTERM, grace, on_lost, wait_all: false, time_up_at: None };
        let mut decider = Decider::new(rules, None);
        for &signal in signals {
            let (target, fatal) = (Some(Target::Group), signal != SIGCONT);
            decider.step(now, Event::Signal { signal, target, fatal });
        }
        decider.step(now, Event::CommandEnded { exit, nested_calls: false }).remove(0)
    };
    let [rest, all] = [Target::OutsideGroup, Target::Tree].map(|it| Action::Send(it, SIGTERM));
    assert_eq!(stops(&[SIGTERM, SIGCONT], Exit::Code(1)), rest);
    assert_eq!(stops(&[libc::SIGUSR1], Exit::Signal(libc::SIGUSR1)), rest);
    assert_eq!(stops(&[libc::SIGUSR1], Exit::Signal(libc::SIGSEGV)), all);
}
