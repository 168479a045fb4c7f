//! What must hold after any soak, judged from what the jobs wrote.

use super::workers::Workers;
use crate::prelude::*;
use crate::support::overlap::{Span, is_exclusive, keys, overlaps};
use std::collections::BTreeMap;

const FREEZE_LIMIT: f64 = 0.05;

/// `dropped` are the jobs whose lock ended the instant that a fault struck.
pub fn judge(workers: &Workers, dropped: &[String]) {
    let found = overlaps(&running_spans(workers.w, dropped));
    assert!(found.is_empty(), "overlap: {found:#?}; dropped: {dropped:?}");
    fences_rise(workers.w);
    no_id_runs_after_its_success(workers);
}

/// A dropped job may be frozen, and later thawed to get its SIGTERM. It runs twice, then.
fn running_spans(w: &World, dropped: &[String]) -> Vec<Span> {
    let mut spans = Vec::new();
    for (name, beats) in w.beats() {
        let (longest_gap, allowance) = if dropped.contains(&name) {
            (2.0 * FREEZE_LIMIT, FREEZE_LIMIT)
        } else {
            (f64::MAX, 0.0)
        };
        let stretches = beats.chunk_by(|earlier, later| later - earlier < longest_gap);
        spans.extend(
            stretches.map(|beats| (name.clone(), (beats[0], beats[beats.len() - 1] - allowance))),
        );
    }
    spans
}

fn fences_rise(w: &World) {
    let (fences, mut highest_exclusive) = (w.read("fences"), BTreeMap::<_, u64>::new());
    for (name, fence) in fences.lines().filter_map(|line| line.split_once(' ')) {
        let fence = fence.parse().unwrap();
        for key in keys(name) {
            let highest = highest_exclusive.entry(key).or_default();
            assert!(fence > *highest, "the fence of {name} did not rise");
            *highest = if is_exclusive(name) { fence } else { *highest };
        }
    }
}

fn no_id_runs_after_its_success(workers: &Workers) {
    let (ids, mut last_runs) = (workers.w.read("ids"), BTreeMap::new());
    for (name, id) in ids.lines().filter_map(|line| line.split_once(' ')) {
        if let Some(earlier) = last_runs.insert(id, name) {
            let succeeded =
                workers.ended.iter().any(|(name, run)| name == earlier && run.code == 0);
            assert!(!succeeded, "{name} ran the ID {id} after {earlier} had succeeded");
        }
    }
}
