//! One thin function for each command.

mod acquire;
mod doctor;
mod run;
mod status;
mod stop;

use crate::cli::{self, Action, Cli, HashArgs, LockArgs, OutputArgs, StoreArgs, Target};
use crate::lock::{Key, Mode};
use crate::outcome::{Exit, Kind, Outcome};
use crate::report::{Reporter, page};
use crate::settings::{Flags, Settings};
use crate::store::{Claim, Owner, PgScope, Store};
use crate::sys::signals::{self, SIGINT, SIGPIPE};
use clap::Parser;
use std::ffi::OsString;

/// A command that fails has an outcome too.
type Result<T = Outcome> = std::result::Result<T, Outcome>;

pub fn dispatch(arguments: Vec<OsString>) -> Exit {
    let Cli { summary, lock, job, store, output, subcommand, .. } =
        match Cli::try_parse_from(arguments) {
            Ok(cli) => cli,
            Err(error) if error.use_stderr() => {
                return conclude(
                    Reporter::for_job(&OutputArgs::default()),
                    Err(Kind::Usage.because(cli::one_line(error))),
                );
            }
            Err(help) => return plainly(|_| page::written(help.print()).map(|()| success())),
        };
    let misplaced =
        lock != LockArgs::default() || job != Default::default() || output != OutputArgs::default();
    match subcommand {
        _ if summary => plainly(|_| print(cli::SUMMARY)),
        None => run::run(lock, job, store, output),
        Some(_) if misplaced => plainly(|_| {
            Err(Kind::Usage.because("put a subcommand before its options, and a command after --"))
        }),
        Some(Action::Acquire(args)) => acquire::acquire(args, store),
        Some(Action::Release(args)) => plainly(|_| acquire::release(&args.handle)),
        Some(Action::Status(args)) => plainly(|reporter| status::status(args, store, reporter)),
        Some(Action::Stop(args)) => plainly(|reporter| stop::stop(args, store, reporter)),
        Some(Action::Doctor(args)) => plainly(|_| doctor::doctor(&settings(args.store.or(store))?)),
        Some(Action::Hash(HashArgs { name, store: inner, .. })) => plainly(|_| {
            print(&format!("{}\n", Key::hash_of(settings(inner.or(store))?.key(&name)?.text())))
        }),
        Some(Action::Completions(args)) => plainly(|_| {
            let mut script = Vec::new();
            clap_complete::generate(args.shell, &mut Cli::for_completion(), "lockrun", &mut script);
            // As generated, fish offers nothing while an option still lacks its value.
            print(&String::from_utf8_lossy(&script).replacen("or return\n", "or return 0\n", 1))
        }),
    }
}

/// Runs a command that has no job.
fn plainly(command: impl FnOnce(&mut Reporter) -> Result) -> Exit {
    signals::ignore(SIGPIPE);
    let mut reporter = Reporter::default();
    let result = command(&mut reporter);
    conclude(reporter, result)
}

fn conclude(reporter: Reporter, result: Result) -> Exit {
    // Any job has gone by now, so a closed stderr must not change the exit.
    signals::ignore(SIGPIPE);
    reporter.conclude(result.unwrap_or_else(|failure| failure))
}

fn success() -> Outcome {
    Outcome::finished(Exit::SUCCESS)
}

fn print(text: &str) -> Result {
    page::print(text).map(|()| success())
}

fn settings(store: StoreArgs) -> Result<Settings> {
    Ok(Settings::resolve(Flags { store, ..Flags::default() })?)
}

fn target_key(
    target: &Target,
    settings: &Settings,
    reporter: &mut Reporter,
) -> Result<Option<Key>> {
    let named = target.key.as_deref().map(|name| settings.key(name));
    let key = named.or(target.raw_key.as_deref().map(|id| settings.raw_key(id))).transpose()?;
    reporter.name_keys(key.as_slice());
    Ok(key)
}

/// Opens the store for `keys`, and leaves it tidy afterwards, also when `interrupt` cuts the work short.
fn with_store<T>(
    settings: &Settings,
    keys: Vec<Key>,
    interrupt: impl Future<Output = Outcome>,
    work: impl AsyncFnOnce(&mut dyn Store) -> crate::store::Result<T>,
) -> Result<T> {
    settings.require_shared_store()?;
    let owner = Owner::this_process("lockrun".into(), Mode::Exclusive);
    let claim = Claim {
        keys,
        owner,
        ttl: settings.ttl,
        connect_timeout: settings.connect_timeout,
        pg_scope: PgScope::Session,
    };
    crate::job::block_on(async {
        let mut store = settings.address.open(claim);
        let result = tokio::select! {
            biased;
            outcome = interrupt => Err(outcome),
            result = work(&mut *store) => result.map_err(|error| settings.address.unavailable(error)),
        };
        let tidy = async {
            let _ = store.release().await;
            store.close().await;
        };
        let _ = tokio::time::timeout(std::time::Duration::from_millis(500), tidy).await;
        result
    })?
}

async fn ctrl_c(consequence: &str) -> Outcome {
    let (pressed, mut presses) = tokio::sync::mpsc::unbounded_channel();
    if ctrlc::set_handler(move || _ = pressed.send(())).is_err() || presses.recv().await.is_none() {
        std::future::pending().await
    }
    Kind::Interrupted(SIGINT).because(format!("interrupted; {consequence}"))
}
