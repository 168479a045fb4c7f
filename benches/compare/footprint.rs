//! What holding and waiting cost.

use crate::measure::{STORES, hand_offs, lockrun, median};
use crate::support::world::{Kind, World};
use procfs::process::Process;
use std::time::{Duration, Instant};

const MINUTE: Duration = Duration::from_secs(60);

pub fn holder() {
    println!("\n| Holder | PSS, MiB | Wake-ups a minute |\n|---|--:|--:|");
    for (kind, name) in [Kind::Local, Kind::Redis, Kind::Postgres].into_iter().zip(STORES) {
        let w = World::alone(kind);
        let holder = w.start("--key a -- sleep 1000");
        let processes = holder.own_processes().map(|pid| Process::new(pid).unwrap());
        let wake_ups = || {
            let threads = processes.iter().flat_map(|process| process.tasks().unwrap().flatten());
            threads
                .map(|thread| thread.status().unwrap().voluntary_ctxt_switches.unwrap())
                .sum::<u64>()
        };
        std::thread::sleep(Duration::from_secs(1));
        let before = wake_ups();
        std::thread::sleep(MINUTE / 2);
        let pss: u64 =
            processes
                .iter()
                .map(|process| {
                    process.smaps_rollup().unwrap().memory_map_rollup.0[0].extension.map["Pss"]
                })
                .sum();
        println!(
            "| {name} | {:.1} | {} |",
            pss as f64 / f64::from(1 << 20),
            (wake_ups() - before) * 2
        );
    }
}

pub fn crowd() {
    println!("\n| Waiters on Redis | Hand-off, ms | Commands a second, each |\n|--:|--:|--:|");
    let w = World::alone(Kind::Redis);
    let wrapper = |job: &[&str]| {
        let mut command = lockrun(&w, "--key a --wait forever --");
        command.args(job);
        command
    };
    for waiters in [30, 1000] {
        let mut commands_each = 0.0;
        let gaps = hand_offs(&w, &wrapper, waiters, || {
            let (began, before) = (Instant::now(), w.redis().statistic("total_commands_processed"));
            std::thread::sleep(MINUTE);
            commands_each = (w.redis().statistic("total_commands_processed") - before) as f64
                / began.elapsed().as_secs_f64()
                / waiters as f64;
        });
        // The first hand-offs, while the line is still about as long as it says.
        println!(
            "| {waiters} | {:.2} | {commands_each:.1} |",
            median(gaps.into_iter().take(100).collect())
        );
    }
}
