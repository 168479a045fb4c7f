//! Prints the address of each instruction that a run executes, for `scripts/find-hot-code`.

use crate::measure::compile;
use crate::support::server::output;
use crate::support::world::{Kind, World};

const PATIENT: &str = "lockrun --key a --ttl 1h --connect-timeout 1h";

pub fn print() {
    let worlds = [Kind::Local, Kind::Redis, Kind::Postgres].map(World::alone);
    let uncontended = format!("./trace {PATIENT} -- true");
    let hand_off = format!(
        "lockrun --key a -c 'touch held; until lockrun status --json | grep -q waiters.:1; do sleep 0.1; done; sleep 0.7' & \
         until [ -e held ]; do sleep 0.1; done; ./trace {PATIENT} --wait forever -- sleep 1"
    );
    for script in [uncontended, hand_off] {
        for w in &worlds {
            compile(w, "trace", &[]);
            let url = if w.kind == Kind::Local { "local" } else { &w.url };
            println!("{}", output(w.program("sh").args(["-c", &script]).env("LOCKRUN_URL", url)));
        }
    }
}
