//! Workers contend while random faults strike holders and links. `scripts/soak` runs it at length.
//!
//! Only the faults for which no overlap is promised are used. PostgreSQL frees a lock with its
//! connection, so there a cut and a kill of all processes allow the documented 50 ms.

use crate::prelude::*;
use crate::support::proxy::Proxy;
use std::collections::BTreeMap;

const WORKERS: usize = 4;
const LEASE: Duration = Duration::from_secs(2);
const FREEZE_LIMIT: f64 = 0.05;

/// What workers ask for, as options and as the mode and keys that a job holds.
const REQUESTS: [(&str, char, &str); 7] = [
    ("-k a", 'x', "a"),
    ("-k a", 'x', "a"),
    ("-k b -k a", 'x', "ab"),
    ("-k a -k b --shared", 's', "ab"),
    ("-k a --shared", 's', "a"),
    ("-k a --slots 2", '2', "a"),
    ("-k a --slots 2", '2', "a"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    KillOne,
    KillGroup,
    KillAll,
    StopOne,
    Terminate,
    BriefStall,
    LongStall,
    Cut,
}

struct Worker {
    link: Option<(Proxy, String)>,
    run: Option<(Running, String)>,
}

struct Soak<'a> {
    w: &'a World,
    random: fastrand::Rng,
    workers: Vec<Worker>,
    started: usize,
    /// Jobs whose lock ended the instant that a fault struck.
    dropped: Vec<String>,
}

impl Soak<'_> {
    fn keep_everyone_busy(&mut self) {
        for worker in &mut self.workers {
            if let Some((run, name)) = worker.run.take_if(|(run, _)| !run.is_running()) {
                let finished = run.finish();
                assert!([0, 122, 137, 143].contains(&finished.code), "{name}: {finished:?}");
            }
            if worker.run.is_none() {
                self.started += 1;
                let (options, mode, keys) = self.random.choice(REQUESTS).unwrap();
                let name = format!("{mode}-{keys}-{}", self.started);
                let url = worker.link.as_ref().map_or(&self.w.url, |(_, url)| url);
                let job = format!(
                    "echo {name} $LOCKRUN_FENCE >>fences; work {name} {}; :",
                    self.random.u32(10..40)
                );
                worker.run = Some((
                    self.w.start(&format!(
                        "--url {url} {options} -w forever --ttl {} -c '{job}'",
                        LEASE.as_secs()
                    )),
                    name,
                ));
            }
        }
    }

    fn pass(&mut self, span: Duration) {
        let began = Instant::now();
        eventually("time has passed", || {
            self.keep_everyone_busy();
            began.elapsed() > span
        });
    }

    /// Also shows that no lock is stuck: some job gets to start.
    fn next_holder(&mut self) -> usize {
        let (began, mut found) = (Instant::now(), None);
        eventually("a job starts", || {
            self.keep_everyone_busy();
            found = self.workers.iter().position(|worker| {
                let (_, name) = worker.run.as_ref().unwrap();
                self.w.read(&format!("{name}.pid")).parse().is_ok_and(|pid| state(pid).is_some())
                    && !self.w.path(&format!("{name}.struck")).exists()
            });
            found.is_some()
        });
        assert!(began.elapsed() < LEASE * 2, "a lock was stuck for {:?}", began.elapsed());
        found.unwrap()
    }

    fn strike(&mut self, fault: Fault) {
        let victim = self.next_holder();
        let (front, name) =
            self.workers[victim].run.as_ref().map(|(run, name)| (run.pid(), name.clone())).unwrap();
        self.w.write(&format!("{name}.struck"), "");
        let processes = [vec![front], children(front)].concat();
        let one = *self.random.choice(&processes).unwrap();
        match fault {
            Fault::KillOne => send(one, SIGKILL),
            Fault::KillGroup => send(-front, SIGKILL),
            Fault::KillAll => kill_together(&processes),
            Fault::Terminate => send(front, SIGTERM),
            Fault::StopOne => {
                send(one, SIGSTOP);
                self.pass(LEASE / 4);
                // The group probe has gone by now if the job has.
                [front, one]
                    .into_iter()
                    .filter(|&pid| state(pid) == Some('T'))
                    .for_each(|pid| send(pid, SIGCONT));
            }
            Fault::BriefStall | Fault::LongStall | Fault::Cut => {
                if fault == Fault::LongStall {
                    // Otherwise the job would end by itself long before its lease.
                    self.w.write(&format!("{name}.linger"), "");
                }
                let set =
                    |soak: &Self, link| soak.workers[victim].link.as_ref().unwrap().0.set(link);
                set(self, if fault == Fault::Cut { Link::Cut } else { Link::Stalled });
                self.pass(if fault == Fault::LongStall { LEASE + LEASE / 4 } else { LEASE / 8 });
                set(self, Link::Open);
            }
        }
        if fault == Fault::KillAll || fault == Fault::Cut && self.w.kind == Kind::Postgres {
            self.dropped.push(name);
        }
    }

    /// A dropped job may be frozen, and later thawed to get its SIGTERM. It runs twice, then.
    fn running_spans(&self) -> Vec<(String, (f64, f64))> {
        let mut spans = Vec::new();
        for (name, beats) in self.w.beats() {
            let (longest_gap, allowance) = if self.dropped.contains(&name) {
                (2.0 * FREEZE_LIMIT, FREEZE_LIMIT)
            } else {
                (f64::MAX, 0.0)
            };
            let stretches = beats.chunk_by(|earlier, later| later - earlier < longest_gap);
            spans.extend(
                stretches
                    .map(|beats| (name.clone(), (beats[0], beats[beats.len() - 1] - allowance))),
            );
        }
        spans
    }

    fn judge(&self) {
        let spans = self.running_spans();
        let parts =
            |name: &str| (name.chars().next().unwrap(), name.split('-').nth(1).unwrap().to_owned());
        for (name, (start, _)) in &spans {
            let (mode, keys) = parts(name);
            let beside = spans
                .iter()
                .filter(|(other, (from, until))| other != name && from <= start && start <= until);
            let modes: Vec<_> = beside
                .map(|(other, _)| (parts(other), other))
                .filter(|((_, theirs), _)| theirs.contains(&keys[..1]))
                .collect();
            let slots = modes.iter().filter(|((mode, _), _)| *mode == '2').count()
                + usize::from(mode == '2');
            let exclusive = mode == 'x' || modes.iter().any(|((mode, _), _)| *mode == 'x');
            assert!(
                slots <= 2 && (modes.is_empty() || !exclusive),
                "overlap: {name} started beside {modes:?}; dropped: {:?}",
                self.dropped
            );
        }
        let mut highest_exclusive = 0;
        for (name, fence) in self.w.read("fences").lines().filter_map(|line| line.split_once(' ')) {
            let fence: u64 = fence.parse().unwrap();
            assert!(fence > highest_exclusive, "the fence of {name} did not rise");
            highest_exclusive = if name.starts_with('x') { fence } else { highest_exclusive };
        }
    }
}

fn setting(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |value| value.parse().expect(variable))
}

on_every_store! {
    fn random_faults_cause_no_overlap(w = World::new) {
        use Fault::*;
        let seed = setting("LOCKRUN_SOAK_SEED", 1);
        let workers = (0..WORKERS).map(|_| Worker { link: (w.kind != Kind::Local).then(|| w.proxy()), run: None }).collect();
        let mut soak = Soak { w: &w, random: fastrand::Rng::with_seed(seed), workers, started: 0, dropped: Vec::new() };
        let faults = [KillOne, KillOne, KillOne, KillGroup, KillAll, StopOne, Terminate, Terminate, BriefStall, LongStall, Cut];
        let faults = &faults[..if w.kind == Kind::Local { 8 } else { faults.len() }];
        let (mut chooser, mut struck) = (fastrand::Rng::with_seed(seed), BTreeMap::<_, u32>::new());
        for _ in 0..setting("LOCKRUN_SOAK_FAULTS", 30) {
            let fault = *chooser.choice(faults).unwrap();
            soak.strike(fault);
            *struck.entry(fault).or_default() += 1;
        }
        for (run, _) in soak.workers.iter_mut().filter_map(|worker| worker.run.take()) {
            run.signal(SIGTERM);
            run.finish();
        }
        eventually("no process is left", || w.processes().is_empty());
        w.run(&format!("-k a -k b -w {} -- true", LEASE.as_secs() + 1)).clean();
        soak.judge();
        println!("{:?}, seed {seed}: {} jobs, no overlap under {struck:?}", w.kind, w.spans().len());
    }
}
