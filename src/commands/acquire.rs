//! `lockrun acquire` and `lockrun release`

use super::finish::{Result, plainly, print, success};
use super::run;
use crate::cli::{AcquireArgs, StoreArgs};
use crate::job::control_socket::{Connection, Reply};
use crate::job::{Extent, Plan, Work};
use crate::lock::OnLost;
use crate::model::outcome::Kind;
use crate::report::Reporter;
use crate::sys::process::{self, Descriptors};
use crate::sys::signals::SIGTERM;
use crate::sys::{Exit, block_on, descriptors};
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
        Ok((_, line)) => plainly(|_| print(&line).inspect_err(|_| drop(release(&line)))),
        Err(error) => plainly(|_| Err(error.into())),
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
    let settings = run::settings(&args.lock, args.store.or(outer), &args.output, reporter)?;
    let extent = match args.pid {
        Some(pid) => Extent::of_process(pid)
            .map_err(|error| Kind::Usage.because(format!("cannot guard --pid {pid}: {error}")))?,
        None => Extent::Span(args.lease.unwrap_or_default()),
    };
    Ok(Plan {
        request: super::request::request(
            &args.lock,
            &settings,
            "acquire".into(),
            OnLost::Stop,
            None,
        )?,
        work: Work::Section(extent),
        grace: settings.grace,
        max_runtime: None,
        wait_all: false,
    })
}

pub fn release(handle: &str) -> Result {
    let token = handle
        .trim()
        .split_once('.')
        .map(|(_, token)| token)
        .filter(|token| uuid::Uuid::try_parse(token).is_ok());
    let token = token.ok_or_else(|| {
        Kind::Usage.because("that is not a handle; pass what `lockrun acquire` printed")
    })?;
    match block_on(async { Connection::open(token).await.0 })? {
        Reply::Released => Ok(success()),
        Reply::Denied => Err(Kind::Unavailable.because("another user acquired this lock; release it as that user or as root")),
        Reply::Ended | Reply::Accepted => Err(Kind::Lost.because(
            "the lock had already ended (it ran out, was lost, stopped or released, or was acquired on another host), \
             so the section may have run unprotected",
        )),
    }
}
