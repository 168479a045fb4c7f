//! Signals as data. All of them are blocked and read from a descriptor, so no handler ever runs.

use super::errno::check;
use libc::pid_t as Pid;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::{io, mem, ptr};

pub use libc::{
    SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGKILL, SIGPIPE, SIGQUIT, SIGSTOP, SIGTERM, SIGTSTP,
    SIGTTIN, SIGTTOU, SIGURG, SIGWINCH,
};

/// A signal's number. Real-time signals pass through lockrun too, so this is no enum.
pub type Signal = i32;

pub fn name(signal: Signal) -> String {
    nix::sys::signal::Signal::try_from(signal)
        .map_or_else(|_| format!("signal {signal}"), |known| known.to_string())
}

pub fn suspends(signal: Signal) -> bool {
    matches!(signal, SIGTSTP | SIGTTIN | SIGTTOU)
}

pub fn is_fatal_by_default(signal: Signal) -> bool {
    !suspends(signal) && !matches!(signal, SIGCHLD | SIGCONT | SIGSTOP | SIGURG | SIGWINCH)
}

/// Sends to a process, or to a process group if `pid` is negative.
pub fn send(pid: Pid, signal: Signal) -> io::Result<()> {
    // SAFETY: `kill` takes no pointers.
    check(unsafe { libc::kill(pid, signal) }).map(drop)
}

/// Lets the signal kill or suspend this process, as if it had never been blocked.
pub fn take_default_action(signal: Signal) {
    // The job may have dumped core; a second dump would only overwrite it.
    let no_core = rustix::process::Rlimit { current: Some(0), maximum: Some(0) };
    let _ = rustix::process::setrlimit(rustix::process::Resource::Core, no_core);
    set_disposition(signal, libc::SIG_DFL);
    let _ = send(std::process::id() as Pid, signal);
    let before = change_mask(libc::SIG_UNBLOCK, &only(signal));
    change_mask(libc::SIG_SETMASK, &before);
}

/// False if the kernel refused, as it does in a process group that no shell could resume.
pub fn suspend_self(signal: Signal) -> bool {
    use nix::sys::resource::{UsageWho, getrusage};
    let sleeps =
        || getrusage(UsageWho::RUSAGE_THREAD).map_or(0, |usage| usage.voluntary_context_switches());
    let before = sleeps();
    take_default_action(signal);
    sleeps() != before
}

pub fn ignore(signal: Signal) {
    set_disposition(signal, libc::SIG_IGN);
}

/// What lockrun's caller set up, kept for the job.
#[derive(Clone, Copy)]
pub struct Inherited {
    mask: libc::sigset_t,
    on_child: libc::sighandler_t,
}

impl Inherited {
    /// Blocks every signal in this thread, and in the threads and processes that it starts.
    pub fn block_all() -> Self {
        let mask = change_mask(libc::SIG_BLOCK, &all());
        // With SIGCHLD ignored, the kernel would discard the command's status.
        Self { mask, on_child: set_disposition(SIGCHLD, libc::SIG_DFL) }
    }

    pub(super) fn restore(&self) {
        set_disposition(SIGCHLD, self.on_child);
        change_mask(libc::SIG_SETMASK, &self.mask);
    }

    /// Whether the caller ignored or blocked the signal, as `nohup` does.
    pub fn mutes(&self, signal: Signal) -> bool {
        // SAFETY: zero is a valid `sigaction`, and a null new action only reads the current one.
        unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(signal, ptr::null(), &mut action);
            action.sa_sigaction == libc::SIG_IGN || libc::sigismember(&self.mask, signal) == 1
        }
    }
}

pub struct Received {
    pub signal: Signal,
    /// 0 for the kernel, and for a process outside our pid namespace.
    pub sender: Pid,
    /// The terminal sent it, so it went to a whole process group.
    pub from_terminal: bool,
}

/// The blocked signals of the process that reads it.
pub struct Signals(OwnedFd);

impl Signals {
    pub fn new() -> io::Result<Self> {
        let flags = libc::SFD_CLOEXEC | libc::SFD_NONBLOCK;
        // SAFETY: the set outlives the call, and nothing else owns the new descriptor.
        unsafe { Ok(Self(OwnedFd::from_raw_fd(check(libc::signalfd(-1, &all(), flags))?))) }
    }

    pub fn receive(&self) -> Option<Received> {
        // SAFETY: the struct is plain integers, and the read is no longer than it.
        let info = unsafe {
            let mut info: libc::signalfd_siginfo = mem::zeroed();
            check(libc::read(self.as_raw_fd(), (&raw mut info).cast(), size_of_val(&info))).ok()?;
            info
        };
        let signal = info.ssi_signo as Signal;
        let typed = suspends(signal) || matches!(signal, SIGINT | SIGQUIT | SIGWINCH);
        let from_terminal = typed && info.ssi_code == libc::SI_KERNEL;
        let sender = if info.ssi_code <= libc::SI_USER { info.ssi_pid as Pid } else { 0 };
        Some(Received { signal, sender, from_terminal })
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl AsRawFd for Signals {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

fn all() -> libc::sigset_t {
    *nix::sys::signal::SigSet::all().as_ref()
}

fn only(signal: Signal) -> libc::sigset_t {
    let mut set = *nix::sys::signal::SigSet::empty().as_ref();
    // SAFETY: the set is initialised.
    unsafe { libc::sigaddset(&mut set, signal) };
    set
}

fn change_mask(how: libc::c_int, set: &libc::sigset_t) -> libc::sigset_t {
    let mut before = *set;
    // SAFETY: both sets outlive the call.
    unsafe { libc::pthread_sigmask(how, set, &mut before) };
    before
}

fn set_disposition(signal: Signal, disposition: libc::sighandler_t) -> libc::sighandler_t {
    // SAFETY: callers pass only SIG_DFL or SIG_IGN, so no code runs in a handler.
    unsafe { libc::signal(signal, disposition) }
}
