//! Prints the functions that a run executes, for `scripts/find-hot-code`.

use crate::measure::compile;
use crate::support::server::output;
use crate::support::world::{Kind, World, binary};
use std::collections::BTreeMap;
use std::process::Command;

const PATIENT: &str = "lockrun --key a --ttl 1h --connect-timeout 1h";

pub fn print() {
    let listing = output(Command::new("nm").arg("--defined-only").arg(binary()));
    let symbol = |line: &str| {
        Some((
            u64::from_str_radix(line.split(' ').next()?, 16).ok()?,
            line.rsplit(' ').next()?.to_owned(),
        ))
    };
    let symbols: BTreeMap<_, _> = listing.lines().filter_map(symbol).collect();
    let worlds = [Kind::Local, Kind::Redis, Kind::Postgres].map(World::alone);
    let uncontended = format!("./trace {PATIENT} -- true");
    let hand_off = format!(
        "lockrun --key a -c 'touch held; until lockrun status --json | grep -q waiters.:1; do sleep 0.1; done; sleep 0.7' & \
         until [ -e held ]; do sleep 0.1; done; ./trace {PATIENT} --wait forever -- sleep 1"
    );
    for script in [uncontended, hand_off] {
        for w in &worlds {
            compile(w, "trace");
            let url = if w.kind == Kind::Local { "local" } else { &w.url };
            let addresses = output(w.program("sh").args(["-c", &script]).env("LOCKRUN_URL", url));
            let mut functions: Vec<_> = addresses
                .lines()
                .filter_map(|address| {
                    symbols.range(..=u64::from_str_radix(address, 16).ok()?).next_back()
                })
                .collect();
            functions.dedup();
            functions.into_iter().for_each(|(_, name)| println!("{name}"));
        }
    }
}
