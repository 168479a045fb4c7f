//! Looking at file locks without taking any.

use super::board::Board;
use super::directory::{self, BOARD_SUFFIX, Directory, LOCK_SUFFIX};
use super::failed;
use crate::model::{Holder, Key, LockState, Result};
use percent_encoding::percent_decode_str;
use std::cell::LazyCell;
use std::collections::{BTreeSet, HashMap};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub fn one(directory: Option<&Directory>, key: &Key) -> Result<LockState> {
    let mut state = LockState::free(key.clone());
    if let Some(directory) = directory {
        read_board(directory, &directory::board_name(key), &mut state)?;
    }
    let path = match key {
        Key::Raw(path) => Some(PathBuf::from(path)),
        Key::Name(_) => directory.map(|directory| directory.path_of(&directory::lock_name(key))),
    };
    if let Some(path) = path.filter(|_| state.holders.is_empty()) {
        state.holders = foreign_holders(&path, &LazyCell::new(kernel_flocks));
    }
    Ok(state)
}

pub fn all(directory: &Directory) -> Result<Vec<LockState>> {
    let names = directory.names()?;
    let stems = names
        .iter()
        .filter_map(|name| name.strip_suffix(BOARD_SUFFIX).or(name.strip_suffix(LOCK_SUFFIX)));
    let flocks = LazyCell::new(kernel_flocks as _);
    let look = |stem: &str| {
        let mut state =
            LockState::free(Key::Name(percent_decode_str(stem).decode_utf8_lossy().into()));
        // Another user's stray file must not hide the other locks.
        let _ = read_board(directory, &format!("{stem}{BOARD_SUFFIX}"), &mut state);
        if state.holders.is_empty() {
            state.holders =
                foreign_holders(&directory.path_of(&format!("{stem}{LOCK_SUFFIX}")), &flocks);
        }
        state
    };
    Ok(stems.collect::<BTreeSet<_>>().into_iter().map(look).filter(LockState::is_in_use).collect())
}

fn read_board(directory: &Directory, name: &str, state: &mut LockState) -> Result<()> {
    let Some(board) = directory.open_if_present(name)?.map(Board) else { return Ok(()) };
    let read = board.holders().and_then(|holders| Ok((holders, board.count_ahead(None)?)));
    let (holders, waiters) = read.map_err(failed("read", &directory.path_of(name)))?;
    state.waiters = waiters;
    for (key, holder) in holders {
        state.key = key;
        state.holders.push(holder);
    }
    Ok(())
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

fn foreign_holders(path: &Path, flocks: &LazyCell<Flocks>) -> Vec<Holder> {
    let Ok(file) = path.symlink_metadata() else { return Vec::new() };
    // btrfs and overlayfs give `stat` a made-up device of major 0, so there the inode must do.
    let on_its_device =
        |(device, _): &&(u64, _)| *device == file.dev() || rustix::fs::major(file.dev()) == 0;
    let holders = flocks.get(&file.ino()).into_iter().flatten().filter(on_its_device);
    holders
        .map(|&(_, pid)| Holder::Foreign {
            detail: pid.map_or("flock".into(), |pid| format!("pid {pid}")),
            pid,
        })
        .collect()
}
