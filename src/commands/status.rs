//! `lockrun status`

use super::finish::{self, Result};
use super::with_store::{settings, target_key, with_store};
use crate::cli::{StatusArgs, StoreArgs};
use crate::lock::{Success, last_success, stop};
use crate::model;
use crate::model::outcome::{Kind, Outcome};
use crate::model::{Holder, LockState, duration};
use crate::net::within;
use crate::report::{Reporter, page, printable};
use crate::settings::Settings;
use serde_json::{Value, json};

pub fn status(args: StatusArgs, outer: StoreArgs, reporter: &mut Reporter) -> Result {
    let settings = settings(args.store.or(outer))?;
    let key = target_key(&args.target, &settings, reporter)?;
    let (mut locks, success) =
        with_store(&settings, Vec::new(), std::future::pending(), async |store| {
            let look = async {
                let Some(key) = &key else { return Ok((store.survey(None).await?, None)) };
                // A role that may not read the records may still see the lock.
                Ok((vec![stop::look(store, key).await?], Some(last_success(store, key).await)))
            };
            within(settings.connect_timeout, look).await
        })?;
    locks.sort_by(|one, other| one.key.cmp(&other.key));
    page::print(&if args.json {
        as_json(&settings, &locks, success)
    } else {
        as_table(&settings, &locks, success)
    })?;
    let is_held = key.is_some() && locks.iter().any(|lock| !lock.holders.is_empty());
    Ok(if is_held { Outcome { kind: Kind::Busy, message: None } } else { finish::success() })
}

/// `None` unless one key was asked about.
type LastSuccess = Option<model::Result<Option<Success>>>;

fn as_json(settings: &Settings, locks: &[LockState], success: LastSuccess) -> String {
    let holder = |holder: &Holder| match holder {
        Holder::Lockrun { owner, since, held_for } => json!({
            "host": owner.host, "pid": owner.pid, "uid": owner.uid, "program": owner.program, "mode": owner.mode.to_string(),
            "since": since.to_string(), "held_seconds": held_for.as_secs(),
        }),
        Holder::Foreign { detail, pid } => json!({"host": null, "pid": pid, "foreign": detail}),
    };
    let store = settings.address.to_string();
    let success = success.and_then(|success| success.ok()).map(|success| {
        success.map_or(Value::Null, |success| json!({"id": success.id, "time": success.at.to_string(), "host": success.host}))
    });
    let lock = |lock: &LockState| {
        let holders: Vec<_> = lock.holders.iter().map(holder).collect();
        let mut entry = json!({"key": lock.key.text(), "store": store, "holders": holders, "waiters": lock.waiters});
        if let Some(success) = &success {
            entry["last_success"] = success.clone();
        }
        entry
    };
    format!("{}\n", locks.iter().map(lock).collect::<Value>())
}

fn as_table(settings: &Settings, locks: &[LockState], success: LastSuccess) -> String {
    let body = match locks {
        [] => "No lock is held.\n".into(),
        [lock] if !lock.is_in_use() => printable(&format!("{} is free.", lock.key)) + "\n",
        _ => page::table(
            ["KEY", "MODE", "HOST", "PID", "PROGRAM", "HELD", "WAITERS"],
            locks.iter().flat_map(rows),
        ),
    };
    let success = success.map_or(String::new(), |success| {
        let text = match success {
            Ok(Some(success)) => {
                format!("\"{}\" at {} on {}", success.id, success.at, success.host)
            }
            Ok(None) => "none recorded (only --once and --once-per record one)".into(),
            Err(error) => format!("unknown: {error}"),
        };
        format!("Last success: {}\n", printable(&text))
    });
    format!("Store: {}\n{body}{success}", printable(&settings.address.to_string()))
}

fn rows(lock: &LockState) -> Vec<[String; 7]> {
    let unknown = || "-".to_owned();
    let row = |holder: Option<&Holder>| {
        let [mode, host, pid, program, held] = match holder {
            Some(Holder::Lockrun { owner, held_for, .. }) => [
                owner.mode.to_string(),
                owner.host.clone(),
                owner.pid.to_string(),
                owner.program.clone().unwrap_or_else(unknown),
                duration::rough(*held_for),
            ],
            Some(foreign) => {
                ["foreign".into(), unknown(), unknown(), foreign.to_string(), unknown()]
            }
            None => ["free".into(), unknown(), unknown(), unknown(), unknown()],
        };
        [lock.key.to_string(), mode, host, pid, program, held, lock.waiters.to_string()]
    };
    if lock.holders.is_empty() {
        vec![row(None)]
    } else {
        lock.holders.iter().map(Some).map(row).collect()
    }
}
