//! The options and subcommands. The help, the man pages and the completions all come from here.

use super::errors;
use crate::lock::{OnLost, Once, Period, Rate, Wait};
use crate::model::duration;
use crate::store::PgScope;
use clap::{ArgAction, ArgGroup, Args, Parser, Subcommand, value_parser};
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

const USAGE: &str = "lockrun [OPTIONS] --key NAME -- COMMAND [ARG]...
       lockrun [OPTIONS] --key NAME -c 'SHELL TEXT'
       lockrun <SUBCOMMAND> [OPTIONS]";

/// `-h` is this page. The reference is `--help`.
pub const SUMMARY: &str = include_str!("summary.txt");
/// Examples, exit codes, variables and files, for `--help` and the man page.
pub const REFERENCE: &str = include_str!("reference.txt");

/// Run a command under a lock: local files, Redis or PostgreSQL
///
/// lockrun takes a named lock, runs the command, renews the lease, and releases the lock when the
/// command has ended. The job runs only while its lock is held, and the lock is held only while
/// the job runs. A clean run prints nothing.
#[derive(Parser)]
#[command(
    name = "lockrun",
    version,
    override_usage = USAGE,
    after_long_help = REFERENCE,
    subcommand_value_name = "SUBCOMMAND",
    subcommand_help_heading = "Subcommands",
    disable_help_flag = true,
    max_term_width = 100
)]
pub struct Cli {
    /// Print a one-screen summary
    #[arg(short = 'h')]
    pub(crate) summary: bool,
    /// Print this reference
    #[arg(long, action = ArgAction::HelpLong)]
    help: (),
    #[command(flatten)]
    pub(crate) lock: LockArgs,
    #[command(flatten)]
    pub(crate) job: JobArgs,
    #[command(flatten)]
    pub(crate) store: StoreArgs,
    #[command(flatten)]
    pub(crate) output: OutputArgs,
    #[command(subcommand)]
    pub(crate) subcommand: Option<Action>,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub(crate) enum Action {
    /// Take a lock for a section of a script, and print a handle
    ///
    /// A small holder stays in the background until `lockrun release HANDLE`, until the process
    /// named by --pid ends, or until --for has passed. The handle's digits before the dot are
    /// the fence.
    Acquire(AcquireArgs),
    /// Release a lock taken by `acquire`
    ///
    /// Exits 122 if the lock had lapsed, so that the script learns that it ran unprotected.
    Release(ReleaseArgs),
    /// Show who holds locks and how many wait
    ///
    /// Given a name, it also shows the last recorded success, and exits 0 if the lock is free and
    /// 75 if it is held. Looking never makes a lock busy.
    Status(StatusArgs),
    /// Ask a lock's holders to stop their jobs, and wait until they have
    ///
    /// Each holder, on any host, sends its job SIGTERM, then SIGKILL after its --grace, and
    /// exits 122.
    Stop(StopArgs),
    /// Print the PostgreSQL advisory lock number for a name
    Hash(HashArgs),
    /// Show the settings in force, try the store, and name its weaknesses
    Doctor(DoctorArgs),
    /// Print a completion script for a shell
    Completions(CompletionsArgs),
}

#[derive(Args, Default, PartialEq)]
#[command(next_help_heading = "Lock")]
pub(crate) struct LockArgs {
    /// Lock to hold; repeat it to hold up to 64
    #[arg(short, long, value_name = "NAME")]
    pub key: Vec<String>,
    /// Lock by the store's own identifier: a path, a Redis key, or a PostgreSQL BIGINT or INT,INT
    #[arg(long, value_name = "ID", allow_hyphen_values = true)]
    pub raw_key: Vec<String>,
    /// Wait this long for the lock, in arrival order [default: no wait]
    #[arg(
        short,
        long,
        visible_alias = "timeout",
        value_name = "DUR|forever",
        allow_negative_numbers = true
    )]
    pub wait: Option<Wait>,
    /// Do not wait for the lock
    #[arg(short, long, aliases = ["nonblock", "nonblocking", "nb"], conflicts_with = "wait")]
    pub no_wait: bool,
    /// Hold the lock beside other shared holders
    #[arg(short, long)]
    pub shared: bool,
    /// Hold the lock alone, which is the default
    #[arg(
        short = 'x',
        short_alias = 'e',
        long,
        overrides_with = "shared",
        conflicts_with = "slots"
    )]
    pub exclusive: bool,
    /// Shared, with at most N such holders (1 to 1024)
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    pub slots: Option<u16>,
    /// Allow at most N starts in any span of DUR
    #[arg(long, value_name = "N/DUR")]
    pub rate: Option<Rate>,
    /// Ask the holder to stop its job, then take over ahead of any waiters
    #[arg(long, conflicts_with_all = ["shared", "slots", "rate"])]
    pub replace: bool,
    /// The lease: the longest that a silent host keeps the lock (1s to 7days) [default: 30s]
    #[arg(long, value_name = "DUR", allow_negative_numbers = true)]
    pub ttl: Option<String>,
    /// Time from SIGTERM to SIGKILL when lockrun stops a job [default: 10s]
    #[arg(long, value_name = "DUR", allow_negative_numbers = true)]
    pub grace: Option<String>,
    /// Which kind of advisory lock PostgreSQL holds [default: session]
    #[arg(long, value_name = "SCOPE")]
    pub pg_scope: Option<PgScope>,
    #[arg(long, hide = true, value_parser = errors::lockfile, num_args = 0..=1, default_missing_value = "")]
    pub lockfile: Option<String>,
    // flock's option changes nothing here: no job inherits the lock's descriptor.
    #[arg(short = 'o', long, hide = true)]
    pub close: bool,
    #[arg(short = 'u', long, hide = true, value_parser = errors::unlock, num_args = 0, default_missing_value = "")]
    pub unlock: Option<String>,
    #[arg(short = 'F', long, hide = true, value_parser = errors::no_fork, num_args = 0, default_missing_value = "")]
    pub no_fork: Option<String>,
}

#[derive(Args, Default, PartialEq)]
#[command(next_help_heading = "Job")]
pub(crate) struct JobArgs {
    /// The command and its arguments
    #[arg(last = true, value_name = "COMMAND", conflicts_with = "command")]
    pub words: Vec<OsString>,
    /// Run this text with /bin/sh
    #[arg(short, long, value_name = "TEXT")]
    pub command: Option<OsString>,
    /// Skip the job if a run of this key has succeeded with this ID
    #[arg(long, value_name = "ID", conflicts_with_all = ["shared", "slots", "replace"])]
    pub once: Option<Once>,
    /// Succeed at most once per minute, hour, day, week, month, or a duration that divides a day
    #[arg(long, value_name = "PERIOD", conflicts_with_all = ["once", "shared", "slots", "replace"])]
    pub once_per: Option<Period>,
    /// Stop the job after this long; 0 is no limit
    #[arg(long, value_name = "DUR", value_parser = duration::parse, allow_negative_numbers = true)]
    pub max_runtime: Option<Duration>,
    /// What to do when the lock is lost [default: stop]
    #[arg(long, value_name = "ACTION")]
    pub on_lost: Option<OnLost>,
    /// Keep the lock until the command's background processes have ended too
    #[arg(long)]
    pub wait_all: bool,
}

#[derive(Args, Default, PartialEq)]
#[command(next_help_heading = "Store")]
pub(crate) struct StoreArgs {
    /// The store: local, file:///DIR, redis://HOST or postgres://HOST/DB [default: local]
    #[arg(long, value_name = "URL")]
    pub url: Option<String>,
    /// Turn every NAME into NS:NAME
    #[arg(long, value_name = "NS")]
    pub namespace: Option<String>,
    /// Limit on reaching the store, name lookup included [default: 10s]
    #[arg(long, value_name = "DUR", allow_negative_numbers = true)]
    pub connect_timeout: Option<String>,
    /// Settings file, read ahead of the usual two
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
}

#[derive(Args, Default, PartialEq)]
#[command(next_help_heading = "Output")]
pub(crate) struct OutputArgs {
    /// Exit with this instead of 75 when the lock is busy
    #[arg(short = 'E', long, alias = "conflict-exit-code", value_name = "N")]
    pub busy_exit_code: Option<u8>,
    /// Exit with this instead of 121 when the wait times out
    #[arg(long, value_name = "N")]
    pub timeout_exit_code: Option<u8>,
    /// Drop the busy, timeout and skip lines, but no error
    #[arg(short, long)]
    pub quiet: bool,
    /// Say what lockrun does
    #[arg(short, long, conflicts_with = "quiet")]
    pub verbose: bool,
    /// Append one JSON line per event
    #[arg(long, value_name = "FILE")]
    pub events: Option<PathBuf>,
}

#[derive(Args)]
#[command(group = ArgGroup::new("end").args(["pid", "lease"]).required(true))]
pub(crate) struct AcquireArgs {
    /// End the lock when this process ends, and stop the process if the lock is lost
    #[arg(long, value_parser = value_parser!(i32).range(1..))]
    pub pid: Option<i32>,
    /// End the lock after this long
    #[arg(long = "for", value_name = "DUR", value_parser = duration::parse_positive)]
    pub lease: Option<Duration>,
    #[command(flatten)]
    pub help: Help,
    #[command(flatten)]
    pub lock: LockArgs,
    #[command(flatten)]
    pub store: StoreArgs,
    #[command(flatten)]
    pub output: OutputArgs,
}

#[derive(Args)]
pub(crate) struct ReleaseArgs {
    /// What `lockrun acquire` printed
    pub handle: String,
    #[command(flatten)]
    pub help: Help,
    // Accepted so that one set of options serves `acquire` too. The holder knows its store.
    #[command(flatten)]
    pub store: StoreArgs,
}

#[derive(Args)]
pub(crate) struct StatusArgs {
    #[command(flatten)]
    pub target: Target,
    /// Print an array of {key, holders, waiters}
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub help: Help,
    #[command(flatten)]
    pub store: StoreArgs,
}

#[derive(Args)]
pub(crate) struct StopArgs {
    #[command(flatten)]
    pub target: Target,
    /// Remove the lock whoever holds it; a job may run on until its holder notices
    #[arg(long)]
    pub force: bool,
    #[command(flatten)]
    pub help: Help,
    #[command(flatten)]
    pub store: StoreArgs,
}

#[derive(Args)]
pub(crate) struct Target {
    /// The lock's name
    #[arg(conflicts_with_all = ["key", "raw_key"])]
    pub name: Option<String>,
    /// The same as NAME
    #[arg(short, long, value_name = "NAME")]
    pub key: Option<String>,
    /// The store's own identifier for the lock
    #[arg(long, value_name = "ID", allow_hyphen_values = true, conflicts_with = "key")]
    pub raw_key: Option<String>,
}

#[derive(Args)]
pub(crate) struct HashArgs {
    /// The lock's name
    pub name: String,
    #[command(flatten)]
    pub help: Help,
    #[command(flatten)]
    pub store: StoreArgs,
}

#[derive(Args)]
pub(crate) struct DoctorArgs {
    #[command(flatten)]
    pub help: Help,
    #[command(flatten)]
    pub store: StoreArgs,
}

#[derive(Args)]
pub(crate) struct CompletionsArgs {
    /// The shell
    pub shell: clap_complete::Shell,
    #[command(flatten)]
    pub help: Help,
}

// The top level gives -h a page of its own, which turns clap's flag off for subcommands as well.
#[derive(Args)]
pub(crate) struct Help {
    /// Print help
    #[arg(short, long, action = ArgAction::Help)]
    help: (),
}

impl StoreArgs {
    /// Store options may stand before a subcommand as well as after it.
    pub fn or(self, outer: Self) -> Self {
        Self {
            url: self.url.or(outer.url),
            namespace: self.namespace.or(outer.namespace),
            connect_timeout: self.connect_timeout.or(outer.connect_timeout),
            config: self.config.or(outer.config),
        }
    }
}
