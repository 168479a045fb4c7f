//! Holders of every kind of lock, each with a waiter in line, and what may become of them.

use crate::prelude::*;
use crate::support::overlap::{keys, lock_options, overlaps};
use crate::support::process::Finished;
use crate::support::timers;

/// As `overlap` names them, less the label.
const HOLDERS: [&str; 5] = ["x-a", "s-d", "2-e", "2-e", "x-b+h"];
const WAITERS: [&str; 4] = ["x-a", "x-d", "2-e", "x-h"];
/// These come after the fault. There are enough to fill every place that a holder has.
const NEWCOMERS: [&str; 5] = ["x-a", "x-d", "2-e", "2-e", "x-h"];

/// A newcomer that is going to get in by mistake does so within this time of a server's return.
const RETURN_TIME: Duration = Duration::from_secs(4);

/// How long a job may take to freeze on a loaded machine, when its lock ends with its connection.
const FREEZE_LIMIT: f64 = 0.25;

type Runs = Vec<(String, Running)>;

pub struct Scenario {
    pub w: World,
    pub lease: Duration,
    holders: Runs,
    rivals: Runs,
    ready: Instant,
}

impl Scenario {
    /// With no runs yet. `default_lease` is lockrun's for this store, in seconds.
    pub fn new(url: &str, default_lease: u64) -> Self {
        let mut w = World::on(Store::Local);
        w.url = url.to_owned();
        let lease = timers::lease(default_lease);
        Self { w, lease, holders: Vec::new(), rivals: Vec::new(), ready: Instant::now() }
    }

    pub fn begin(self) -> Self {
        let url = self.w.url.clone();
        self.begin_with_holders_at(&url)
    }

    pub fn begin_with_holders_at(mut self, url: &str) -> Self {
        let usual = std::mem::replace(&mut self.w.url, url.to_owned());
        HOLDERS.into_iter().for_each(|lock| self.add_holder(lock));
        self.w.url = usual;
        self.wait_for_holders();
        WAITERS.into_iter().for_each(|lock| self.add_rival(lock));
        for key in WAITERS.into_iter().flat_map(keys) {
            eventually("a waiter is in line", || self.w.status(key)["waiters"] == 1);
        }
        self.ready = Instant::now();
        self
    }

    pub fn start(&self, arguments: &str) -> Running {
        let tick = if timers::are_default() { 0.2 } else { 0.05 };
        self.w.start_script(&format!("TICK={tick} exec lockrun {} {arguments}", timers::options()))
    }

    pub fn run(&self, arguments: &str) -> Finished {
        self.start(arguments).finish()
    }

    fn start_job(&self, name: String) -> (String, Running) {
        let run = self.start(&format!("{} -w forever -- work {name}", lock_options(&name)));
        (name, run)
    }

    pub fn add_holder(&mut self, lock: &str) {
        self.holders.push(self.start_job(format!("{lock}-holder{}", self.holders.len())));
    }

    pub fn add_rival(&mut self, lock: &str) {
        self.rivals.push(self.start_job(format!("{lock}-rival{}", self.rivals.len())));
    }

    pub fn add_newcomers(&mut self) {
        NEWCOMERS.into_iter().for_each(|lock| self.add_rival(lock));
    }

    pub fn wait_for_holders(&mut self) {
        for index in 0..self.holders.len() {
            let (name, run) = &mut self.holders[index];
            let file = self.w.path(&format!("{name}.pid"));
            eventually(&format!("{name} has started"), || file.exists() || !run.is_running());
            assert!(file.exists(), "{:?}", self.holders.remove(index).1.finish());
        }
    }

    pub fn holder_processes(&self) -> Vec<i32> {
        self.holders.iter().flat_map(|(_, run)| run.own_processes()).collect()
    }

    fn started_rivals(&self) -> Vec<String> {
        let names = self.rivals.iter().map(|(name, _)| name.clone());
        names.filter(|name| self.w.path(&format!("{name}.pid")).exists()).collect()
    }

    pub fn wait_until_rivals_have_every_lock(&self) {
        eventually("rivals have every lock", || self.started_rivals().len() >= NEWCOMERS.len());
    }

    /// Every job finishes with its own exit code, and the rivals start only afterwards.
    pub fn carries_on(mut self) {
        self.outlast_the_lease();
        let early = self.started_rivals();
        let holders = self.finish(0.0);
        let stopped: Vec<_> = holders.iter().filter(|(_, run)| run.code != 0).collect();
        assert!(stopped.is_empty(), "jobs were stopped: {stopped:#?}");
        assert!(early.is_empty(), "{early:?} started too soon");
    }

    /// What is promised of a dropped PostgreSQL connection where there is no schema.
    pub fn carries_on_or_names_the_remedy(mut self) {
        self.outlast_the_lease();
        for (name, run) in self.finish(FREEZE_LIMIT) {
            let names_the_remedy = run.code == 122 && run.stderr.contains("lockrun doctor");
            assert!(run.code == 0 || names_the_remedy, "{name}: {run:?}");
        }
    }

    /// Every job is dead before a rival has its lock.
    pub fn ends_before_rivals_start(mut self) {
        self.add_newcomers();
        self.wait_until_rivals_have_every_lock();
        // Long enough for a job that still runs to show it.
        std::thread::sleep(Duration::from_secs(1));
        for (name, run) in self.finish(0.0) {
            assert_eq!(run.code, 122, "{name}: {run:?}");
        }
    }

    /// Every job is stopped with no SIGTERM.
    pub fn gets_no_grace(self) {
        for (name, run) in self.holders {
            run.finish().exits(122);
            assert!(!self.w.path(&format!("{name}.term")).exists(), "{name} was given grace");
        }
    }

    /// Only a holder that has renewed since the fault is left after this.
    fn outlast_the_lease(&mut self) {
        self.add_newcomers();
        let end = (self.ready + self.lease * 11 / 10).max(Instant::now() + RETURN_TIME);
        std::thread::sleep(end - Instant::now());
    }

    /// Ends the jobs, checks that none overlapped and that each rival had its turn, and returns
    /// how the holders ended.
    fn finish(self, allowance: f64) -> Vec<(String, Finished)> {
        let finish = |runs: Runs| -> Vec<_> {
            runs.iter().for_each(|(name, _)| self.w.finish_job(name));
            runs.into_iter().map(|(name, run)| (name, run.finish())).collect()
        };
        let assert_no_overlap = || {
            let shorten = |(name, (from, until)): (String, (f64, f64))| {
                let allowance = if name.contains("holder") { allowance } else { 0.0 };
                (name, (from, until - allowance))
            };
            let found = overlaps(&self.w.spans().into_iter().map(shorten).collect::<Vec<_>>());
            assert!(found.is_empty(), "overlap: {found:#?}");
        };
        // Before any wait too, so that a run that hangs does not hide an overlap.
        assert_no_overlap();
        let holders = finish(self.holders);
        for (name, run) in finish(self.rivals) {
            assert_eq!(run.code, 0, "{name}: {run:?}, after {holders:#?}");
        }
        assert_no_overlap();
        holders
    }
}
