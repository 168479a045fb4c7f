//! Looking at file locks without taking any.

use super::directory::{self, Directory, LOCK_SUFFIX, TABLE_SUFFIX};
use super::failure::failed;
use super::holder_table::HolderTable;
use crate::model::{Holder, HolderInfo, Key, LockState, Micros, Mode, Result};
use crate::sys::{files, user};
use percent_encoding::percent_decode_str;
use std::cell::LazyCell;
use std::collections::{BTreeSet, HashMap};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub fn one(directory: Option<&Directory>, key: &Key) -> Result<LockState> {
    let mut state = LockState::free(key.clone());
    let lacks_info = match directory {
        Some(directory) => read_table(directory, &directory::table_name(key), &mut state)?,
        None => false,
    };
    let path = match key {
        Key::Raw(path) => Some(PathBuf::from(path)),
        Key::Name(_) => directory.map(|directory| directory.path_of(&directory::lock_name(key))),
    };
    if let Some(path) = path.filter(|_| state.holders.is_empty()) {
        state.holders = flock_holders(&path, &LazyCell::new(kernel_flocks), lacks_info);
    }
    Ok(state)
}

pub fn all(directory: &Directory) -> Result<Vec<LockState>> {
    let names = directory.names()?;
    let stems = names
        .iter()
        .filter_map(|name| name.strip_suffix(TABLE_SUFFIX).or(name.strip_suffix(LOCK_SUFFIX)));
    let flocks = LazyCell::new(kernel_flocks as _);
    let look = |stem: &str| {
        let mut state =
            LockState::free(Key::Name(percent_decode_str(stem).decode_utf8_lossy().into()));
        // Another user's stray file must not hide the other locks.
        let lacks_info =
            read_table(directory, &format!("{stem}{TABLE_SUFFIX}"), &mut state).unwrap_or(false);
        if state.holders.is_empty() {
            state.holders = flock_holders(
                &directory.path_of(&format!("{stem}{LOCK_SUFFIX}")),
                &flocks,
                lacks_info,
            );
        }
        state
    };
    Ok(stems.collect::<BTreeSet<_>>().into_iter().map(look).filter(LockState::is_in_use).collect())
}

/// Returns whether a lockrun holds the lock and a full disk has kept it from writing its info.
fn read_table(directory: &Directory, name: &str, state: &mut LockState) -> Result<bool> {
    let Some(table) = directory.open_if_present(name)?.map(HolderTable) else { return Ok(false) };
    let read = table.holders().and_then(|holders| Ok((holders, table.count_ahead(None)?)));
    let (holders, waiters) = read.map_err(failed("read", &directory.path_of(name)))?;
    state.waiters = waiters;
    for (key, holder) in holders {
        state.key = key;
        state.holders.push(holder);
    }
    Ok(state.holders.is_empty()
        && table.has_holder().unwrap_or(false)
        && files::is_on_full_disk(&table.0))
}

/// The device and the pid of each `flock` on an inode.
type Flocks = HashMap<u64, Vec<(u64, Option<i32>)>>;

fn kernel_flocks() -> Flocks {
    let mut flocks = Flocks::new();
    for line in std::fs::read_to_string("/proc/locks").unwrap_or_default().lines() {
        // A blocked request has "->" after its number, which `procfs` does not report.
        if let [_, "FLOCK", _, _, pid, file, ..] = line.split_whitespace().collect::<Vec<_>>()[..]
            && let [major, minor, inode] = file.split(':').collect::<Vec<_>>()[..]
            && let (Ok(major), Ok(minor), Ok(inode)) =
                (u32::from_str_radix(major, 16), u32::from_str_radix(minor, 16), inode.parse())
        {
            flocks
                .entry(inode)
                .or_default()
                .push((rustix::fs::makedev(major, minor), pid.parse().ok().filter(|&pid| pid > 0)));
        }
    }
    flocks
}

/// The holders that the kernel lists.
fn flock_holders(path: &Path, flocks: &LazyCell<Flocks>, are_lockruns: bool) -> Vec<Holder> {
    let Ok(file) = path.symlink_metadata() else { return Vec::new() };
    // btrfs and overlayfs give `stat` a made-up device of major 0, so there the inode must do.
    let on_its_device =
        |(device, _): &&(u64, _)| *device == file.dev() || rustix::fs::major(file.dev()) == 0;
    let holders = flocks.get(&file.ino()).into_iter().flatten().filter(on_its_device);
    let holder = |&(_, pid): &(u64, Option<i32>)| match pid {
        Some(pid) if are_lockruns => lockrun_without_info(pid),
        _ => {
            Holder::Foreign { detail: pid.map_or("flock".into(), |pid| format!("pid {pid}")), pid }
        }
    };
    holders.map(holder).collect()
}

/// Its token is empty, so it cannot be asked to stop.
fn lockrun_without_info(pid: i32) -> Holder {
    let (token, host, now) = (String::new(), user::host(), Micros::local_now());
    let info = HolderInfo { token, host, pid, uid: None, program: None, mode: Mode::Exclusive };
    Holder::lockrun(info, now, now)
}
