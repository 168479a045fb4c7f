//! What a job is told through its environment.

use super::nesting::Nesting;
use crate::lock::Hold;
use crate::lock::admission::Admitted;
use crate::model::{Key, Micros};

const SLOT: &str = "LOCKRUN_SLOT";

/// Inside other holds on every key, a newer fence would shut their jobs out of their resource.
pub fn fence(hold: &Hold, nesting: &Nesting, admitted: &Admitted) -> Micros {
    let entered = hold.entered().iter().map(|lease| lease.holding.since);
    let outer: Vec<_> = nesting.fences.iter().copied().chain(entered).collect();
    let covers_all = outer.len() == hold.request.claim.keys.len();
    outer.into_iter().max().filter(|_| covers_all).unwrap_or(admitted.fence)
}

pub fn all(hold: &Hold, fence: Micros, admitted: &Admitted) -> Vec<(&'static str, String)> {
    let mut variables = vec![
        ("LOCKRUN_KEY", Key::list(&hold.request.claim.keys, "\n")),
        ("LOCKRUN_FENCE", fence.0.to_string()),
        Nesting::variable(hold.request, fence),
    ];
    variables.extend(slots(hold, admitted).map(|slots| (SLOT, slots)));
    variables
}

/// One line for each key. Inside a hold that has a slot, that slot is the job's.
fn slots(hold: &Hold, admitted: &Admitted) -> Option<String> {
    if hold.nested.len() == hold.request.claim.keys.len() && std::env::var_os(SLOT).is_some() {
        return None;
    }
    let slot = |key: &Key| {
        let entered = hold.entered().iter().find(|lease| lease.key == *key);
        let own = hold.claim.keys.iter().position(|taken| *taken == hold.lock_for(key));
        let own = own.and_then(|index| admitted.slots.get(index).copied());
        entered.and_then(|lease| lease.holding.slot).or(own).map(|slot| slot.to_string())
    };
    hold.request.claim.keys.iter().map(slot).collect::<Option<Vec<_>>>().map(|all| all.join("\n"))
}
