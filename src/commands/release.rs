//! `lockrun release`

use super::finish::{Result, success};
use super::request::{keys, owner};
use super::with_store::{ctrl_c, settings, with_store};
use crate::cli::{ReleaseArgs, StoreArgs};
use crate::job::control_socket::{Connection, Reply};
use crate::job::handle::{Handle, Place};
use crate::lock::fixed::{self, FixedLease};
use crate::model::outcome::{Kind, Outcome};
use crate::model::{self, Key, LockState};
use crate::net::within;
use crate::report::Reporter;
use crate::settings::Settings;
use crate::store::{Detail, Store};
use crate::sys::block_on;

pub fn release(args: ReleaseArgs, outer: StoreArgs, reporter: &mut Reporter) -> Result {
    let store = args.store.or(outer);
    if let Some(handle) = &args.handle {
        return by_handle(handle, store);
    }
    let settings = settings(store)?;
    let keys = keys(&args.key, &args.raw_key, &settings)?;
    reporter.name_keys(&keys);
    let owner = owner(args.owner)?
        .ok_or_else(|| Kind::Usage.because("pass --owner ID with --key, or pass a handle"))?;
    let is_theirs = |lease: &FixedLease| lease.holding.info.owner.as_ref() == Some(&owner);
    end_leases(&settings, &keys, is_theirs, |_| {
        ended(&format!("{owner} has no lease on {}", settings.address))
    })
}

/// Asks the holder on this host first, since it knows its store.
pub fn by_handle(text: &str, store: StoreArgs) -> Result {
    let handle = Handle::parse(text).ok_or_else(|| {
        Kind::Usage.because(
            "that is not a handle; pass what `lockrun acquire` printed, or --key and --owner",
        )
    })?;
    let (reply, connection) = block_on(Connection::open(&handle.token))?;
    let is_silent = connection.is_none();
    match (reply, &handle.place) {
        (Reply::Released, _) => Ok(success()),
        (Reply::Denied | Reply::Failed, Some(place)) => through_store(&handle, place, store),
        (Reply::Denied, None) => Err(Kind::Unavailable
            .because("another user acquired this lock; release it as that user or as root")),
        (_, Some(place)) if is_silent => {
            let asked = through_store(&handle, place, store);
            let is_unsure = asked.as_ref().is_err_and(|failure| failure.kind != Kind::Lost);
            if is_unsure && place.end.has_come() {
                Err(ended("the lock had already ended"))
            } else {
                asked
            }
        }
        _ => Err(ended("the lock had already ended")),
    }
}

fn through_store(handle: &Handle, place: &Place, store: StoreArgs) -> Result {
    let settings = settings(store)?;
    let is_it = |lease: &FixedLease| lease.token() == handle.token;
    end_leases(&settings, std::slice::from_ref(&place.key), is_it, |states| {
        // On PostgreSQL, another role may see only the start of a token.
        let mut holders = states.iter().flat_map(LockState::holdings).map(|holder| &holder.info);
        if let Some(info) = holders.find(|info| handle.token.starts_with(&info.token)) {
            Kind::Unavailable.because(format!(
                "the lock lasts as long as a process ({}); release it there, as that user or as root",
                info.signature()
            ))
        } else if place.may_be_in(&settings.address) {
            ended(&format!("the lock on {} had already ended", settings.address))
        } else {
            Kind::Unavailable.because(format!(
                "no holder on this host answers, and the lock was not acquired on {}; pass its --url",
                settings.address
            ))
        }
    })
    .and_then(|outcome| if outcome.kind.is_success() { Ok(outcome) } else { Err(outcome) })
}

fn end_leases(
    settings: &Settings,
    keys: &[Key],
    is_wanted: impl Fn(&FixedLease) -> bool,
    if_none: impl Fn(&[LockState]) -> Outcome,
) -> Result {
    let limit = settings.connect_timeout;
    let find = async |store: &mut dyn Store| {
        let mut states = Vec::new();
        for key in keys {
            states.push(store.look(key, Detail::Holders).await?);
        }
        let leases: Vec<_> =
            states.iter().flat_map(FixedLease::all_in).filter(&is_wanted).collect();
        model::Result::Ok((fixed::with_companions(store, &leases).await?, states))
    };
    with_store(settings, Vec::new(), ctrl_c("the lease may still end"), async |store| {
        let (leases, states) = within(limit, find(store)).await?;
        if leases.is_empty() {
            return Ok(if_none(&states));
        }
        fixed::end(store, &leases, limit).await.map(|()| success())
    })
}

fn ended(fact: &str) -> Outcome {
    Kind::Lost.because(format!(
        "{fact} (it ran out, or was lost, stopped or released), so the section may have run unprotected"
    ))
}
