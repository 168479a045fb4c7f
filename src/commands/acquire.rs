//! `lockrun acquire`

use super::finish::{Result, print, without_job};
use super::request::{owner, request};
use super::{release, run};
use crate::cli::{AcquireArgs, StoreArgs};
use crate::job::{Plan, Process, Work};
use crate::lock::OnLost;
use crate::model::outcome::Kind;
use crate::report::Reporter;
use crate::sys::process::{self, Descriptors};
use crate::sys::signals::SIGTERM;
use crate::sys::{Exit, descriptors};
use std::io::{BufRead, BufReader, PipeWriter, Write};

/// Leaves the holder in the background, and stays only until it has the lock or has failed.
pub fn acquire(args: AcquireArgs, outer: StoreArgs) -> Exit {
    let started = std::io::pipe().and_then(|(handle, announce)| {
        let holder =
            process::fork(Descriptors::Copied, SIGTERM, move || hold(args, outer, &announce))?;
        let mut line = String::new();
        BufReader::new(handle).read_line(&mut line).map(|_| (holder, line))
    });
    match started {
        Ok((holder, line)) if line.is_empty() => {
            process::wait_for(holder).unwrap_or(Kind::Unavailable.exit())
        }
        Ok((_, line)) => without_job(|_| {
            print(&line).inspect_err(|_| drop(release::by_handle(&line, StoreArgs::default())))
        }),
        Err(error) => without_job(|_| Err(error.into())),
    }
}

fn hold(args: AcquireArgs, outer: StoreArgs, announce: &PipeWriter) -> Exit {
    let detach = |handle: &str| {
        process::outlive_parent();
        // Out of the script's session, so that its Ctrl-C or hang-up does not end the lock early.
        let _ = rustix::process::setsid();
        descriptors::redirect_inherited_to_null(None);
        let _ = { announce }.write_all(format!("{handle}\n").as_bytes());
    };
    let mut reporter = run::reporter(&args.output);
    run::carry_out(plan(args, outer, &mut reporter), reporter, &detach)
}

fn plan(args: AcquireArgs, outer: StoreArgs, reporter: &mut Reporter) -> Result<Plan> {
    // The holder leaves the working directory, and reads these again when it reconnects.
    ["SSL_CERT_FILE", "SSL_CERT_DIR"].into_iter().try_for_each(process::make_variable_absolute)?;
    let settings = run::settings(&args.lock, args.store.or(outer), None, &args.output, reporter)?;
    let mut request = request(&args.lock, &settings, "acquire".into(), OnLost::Stop)?;
    let work =
        match args.pid {
            Some(pid) => Work::Section(Process::watch(pid).map_err(|error| {
                Kind::Usage.because(format!("cannot guard --pid {pid}: {error}"))
            })?),
            None => {
                (request.fixed_for, request.owner) = (args.lease, owner(args.lock.owner)?);
                request.claim.info.owner.clone_from(&request.owner);
                Work::FixedLease
            }
        };
    let stop_signal = args.lock.signal.unwrap_or(SIGTERM);
    Ok(Plan {
        request,
        work,
        stop_signal,
        grace: settings.grace,
        max_runtime: None,
        wait_all: false,
    })
}
