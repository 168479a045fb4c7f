//! Jobs whose names say what they hold, so that overlap can be judged from their times alone.
//!
//! A name is MODE-KEYS-LABEL, such as `x-a+b-first`. MODE is `x` for exclusive, `s` for shared, or
//! a number of slots.

pub type Span = (String, (f64, f64));

fn mode(name: &str) -> &str {
    name.split('-').next().unwrap()
}

pub fn is_exclusive(name: &str) -> bool {
    mode(name) == "x"
}

pub fn keys(name: &str) -> impl Iterator<Item = &str> {
    name.split('-').nth(1).unwrap().split('+')
}

/// The options that ask for this job's lock.
pub fn lock_options(name: &str) -> String {
    let keys: String = keys(name).map(|key| format!("-k {key} ")).collect();
    match mode(name) {
        "x" => keys,
        "s" => keys + "--shared",
        slots => keys + "--slots " + slots,
    }
}

/// Describes each start of a job beside others that its lock should have kept out.
pub fn overlaps(spans: &[Span]) -> Vec<String> {
    let mut found = Vec::new();
    for (name, (start, _)) in spans {
        for key in keys(name) {
            let beside: Vec<_> = spans
                .iter()
                .filter(|(other, (from, until))| from <= start && start <= until && other != name)
                .filter(|(other, _)| keys(other).any(|theirs| theirs == key))
                .map(|(other, (_, until))| (other, until - start))
                .collect();
            let alike = beside.iter().filter(|(other, _)| mode(other) == mode(name)).count();
            if mode(name).parse().is_ok_and(|slots: usize| alike >= slots)
                || beside.iter().any(|(other, _)| is_exclusive(name) || is_exclusive(other))
            {
                found.push(format!("{name} started beside {beside:.2?}"));
            }
        }
    }
    found
}
