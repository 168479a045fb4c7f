//! Finding every process of a job, whatever groups and sessions they have moved to.

use super::process::{self, Pid};
use super::signals::{self, SIGCONT, SIGKILL, SIGSTOP, Signal};
use procfs::process::{Process, Stat};
use std::collections::{HashMap, HashSet};
use std::io::{self, ErrorKind};

/// A pid as /proc shows it, with the start time that tells it from a later use of that pid.
type Identity = (Pid, u64);

fn identity(stat: &Stat) -> Identity {
    (stat.pid, stat.starttime)
}

/// Stands for the start time of a process that /proc does not show us.
const HIDDEN: u64 = u64::MAX;

fn identify(pid: Pid) -> Identity {
    let stat = Process::new(pid).and_then(|process| process.stat());
    (pid, stat.map_or(HIDDEN, |stat| stat.starttime))
}

#[derive(Default)]
pub struct Tree {
    /// Whether the tree hangs from this process.
    below_self: bool,
    /// Members seen before. They stay members when their parent dies.
    known: HashSet<Identity>,
    spared: HashSet<Identity>,
}

impl Tree {
    pub fn of_descendants() -> Self {
        Self { below_self: true, ..Self::default() }
    }

    /// Leaves out the children that this process already has, such as a shell's `>(tee log)`.
    pub fn of_future_descendants() -> Self {
        let mut present = Self::of_descendants();
        if process::has_children() {
            present.members();
            present.known.extend(children().into_iter().flatten().map(identify));
        }
        Self { spared: present.known, ..Self::of_descendants() }
    }

    /// A process and its descendants. `spared` and its descendants are left out, since they are
    /// among them if `root` is a subreaper.
    pub fn rooted_at(root: Pid, spared: Pid) -> Self {
        let view = View::new();
        let find = |pid| {
            let shown = if view.depth == 0 {
                Process::new(pid).and_then(|process| process.stat()).into_iter().collect()
            } else {
                scan()
            };
            shown
                .iter()
                .filter(|stat| view.local_pid(stat.pid) == Some(pid))
                .map(identity)
                .collect()
        };
        Self { below_self: false, known: find(root), spared: find(spared) }
    }

    /// The living members, parents first.
    pub fn members(&mut self) -> Vec<Pid> {
        let view = View::new();
        let all = scan();
        let mut children: HashMap<Pid, Vec<&Stat>> = HashMap::new();
        for stat in &all {
            children.entry(stat.ppid).or_default().push(stat);
        }
        let is_root = |stat: &&Stat| {
            self.known.contains(&identity(stat)) || self.below_self && stat.ppid == view.own_pid
        };
        let mut found: Vec<&Stat> = all.iter().filter(is_root).collect();
        let mut members = Vec::new();
        self.known.clear();
        while let Some(stat) = found.pop() {
            if stat.pid != view.own_pid
                && !self.spared.contains(&identity(stat))
                && self.known.insert(identity(stat))
            {
                found.extend(children.get(&stat.pid).into_iter().flatten());
                members.push(stat);
            }
        }
        // A process whose first thread has ended looks like a zombie while its others run.
        members.retain(|stat| stat.state != 'Z' || stat.num_threads > 1);
        members.sort_by_key(|stat| stat.starttime);
        members.iter().filter_map(|stat| view.local_pid(stat.pid)).collect()
    }

    /// Whether every member has ended. For a tree of descendants, reap the ended children first.
    ///
    /// A scan of /proc cannot tell: it misses a process that forks and exits meanwhile, and one
    /// that `hidepid` hides. But while a subreaper has any descendant, it has a child.
    pub fn is_empty(&mut self) -> bool {
        if self.below_self {
            !process::has_children() || self.unspared_children().is_ok_and(|left| left.is_empty())
        } else {
            self.members().is_empty()
        }
    }

    fn unspared_children(&self) -> io::Result<Vec<Pid>> {
        let is_spared = |&child: &Pid| {
            let (_, started) = identify(child);
            self.spared.iter().any(|&(pid, spared_started)| {
                pid == child && (started == spared_started || started == HIDDEN)
            })
        };
        Ok(children()?.into_iter().filter(|child| !is_spared(child)).collect())
    }

    /// Reaches the children that a scan misses. Theirs become ours, for the next call to kill.
    fn kill_children(&self) -> Option<Pid> {
        let view = View::new();
        let children = self.unspared_children().unwrap_or_default();
        let mut denied = None;
        for pid in children.into_iter().filter_map(|child| view.local_pid(child)) {
            if signals::send(pid, SIGKILL)
                .is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
            {
                denied = Some(pid);
            }
        }
        denied
    }

    /// Signals the members outside `spared_group`, and returns one that we may not signal.
    pub fn send(&mut self, signal: Signal, spared_group: Option<Pid>) -> Option<Pid> {
        let (mut done, mut denied) = (HashSet::new(), None);
        if signal == SIGKILL && self.below_self {
            denied = self.kill_children();
        }
        loop {
            let mut fresh = self.members();
            fresh.retain(|&pid| done.insert(pid));
            if signal == SIGCONT {
                // A shell that woke first would see its children as stopped.
                fresh.reverse();
            }
            let mut reached = false;
            for pid in fresh {
                let spared = spared_group.is_some() && process::group_of(pid) == spared_group;
                match signals::send(pid, if spared { 0 } else { signal }) {
                    Ok(()) => reached = true,
                    Err(error) if error.kind() == ErrorKind::PermissionDenied => denied = Some(pid),
                    Err(_) => {}
                }
            }
            // These two must also catch what was forked while we looked.
            if !reached || !matches!(signal, SIGSTOP | SIGKILL) {
                return denied;
            }
        }
    }
}

pub fn is_stopped(pid: Pid) -> bool {
    Process::new(pid).and_then(|process| process.stat()).is_ok_and(|stat| stat.state == 'T')
}

/// The kernel's list of the main thread's children, which adopted orphans join. It ignores
/// `hidepid`, and a child leaves it only when we reap it.
fn children() -> io::Result<Vec<Pid>> {
    let main_thread = Process::myself().and_then(|myself| myself.task_main_thread());
    let children = main_thread.and_then(|thread| thread.children()).map_err(io::Error::other)?;
    Ok(children.into_iter().map(|pid| pid as Pid).collect())
}

fn scan() -> Vec<Stat> {
    let processes = procfs::process::all_processes().into_iter().flatten();
    processes.filter_map(|process| process.ok()?.stat().ok()).collect()
}

/// After `unshare --pid` with no new /proc, the pids there are an outer namespace's.
struct View {
    own_pid: Pid,
    depth: usize,
}

impl View {
    fn new() -> Self {
        let own_pid = Process::myself().map_or(process::id(), |myself| myself.pid);
        let depth = if own_pid == process::id() {
            0
        } else {
            pids_by_depth(own_pid).len().saturating_sub(1)
        };
        Self { own_pid, depth }
    }

    fn local_pid(&self, shown: Pid) -> Option<Pid> {
        if self.depth == 0 { Some(shown) } else { pids_by_depth(shown).get(self.depth).copied() }
    }
}

fn pids_by_depth(shown: Pid) -> Vec<Pid> {
    Process::new(shown)
        .and_then(|process| process.status())
        .ok()
        .and_then(|status| status.nspid)
        .unwrap_or_default()
}
