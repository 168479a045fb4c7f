//! Prints the functions that a run executes, for `scripts/find-hot-code`.

use crate::support::server::output;
use crate::support::world::{Kind, World};
use std::collections::BTreeSet;

const RUNS: &str = "for run in $(seq 4000); do lockrun --key a -- /bin/true; done";
const HAND_OFFS: &str = "for worker in 1 2 3 4; do for run in $(seq 150); do lockrun --key a --wait 1h -- sleep 0.012; done & done; wait";

pub fn print() {
    let worlds = [Kind::Local, Kind::Redis, Kind::Postgres].map(World::alone);
    for script in [RUNS, HAND_OFFS] {
        for w in &worlds {
            let url = if w.kind == Kind::Local { "local" } else { &w.url };
            let record = "record --output perf.data --quiet --event cpu-clock --freq 25000 --call-graph fp --user-callchains sh -c";
            output(w.program("perf").args(record.split(' ')).arg(script).env("LOCKRUN_URL", url));
            let samples = output(w.program("perf").args(
                "script --input perf.data --comms lockrun --no-demangle --fields ip,sym".split(' '),
            ));
            let symbols: BTreeSet<_> =
                samples.split("\n\n").filter_map(|stack| stack.split_whitespace().nth(1)).collect();
            symbols.into_iter().for_each(|symbol| println!("{symbol}"));
        }
    }
}
