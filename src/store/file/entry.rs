//! One key's open files, from asking for the lock to letting it go.

use super::board::{Board, Ticket};
use super::directory::{self, Directory};
use super::failed;
use crate::model::{HolderInfo, Key, Mode, Result};
use crate::store::Line;
use crate::store::wakeup::{self, Wakeup};
use crate::sys::files;
use rustix::fs::{OFlags, Timespec, Timestamps, UTIME_NOW};
use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::oneshot;
use tokio::time::timeout;

/// How often a blocked waiter checks that the path still names its file.
const RECHECK: Duration = Duration::from_secs(1);
/// How soon a waiter sees a change that rings no bell, such as a slot whose holder was killed.
const UNANNOUNCED: Duration = Duration::from_millis(100);

pub enum Attempt {
    Taken,
    Busy(Option<usize>),
    /// The path names another file now, and a lock on ours would count for nothing.
    Replaced,
}

struct Files {
    lock: File,
    board: Board,
}

/// What a waiter waits for.
enum Obstacle {
    Holders,
    FullSlots,
    SomeoneCutIn,
}

pub struct Entry {
    files: Arc<Files>,
    lock_path: PathBuf,
    board_path: PathBuf,
    is_raw: bool,
    is_new: bool,
    mode: Mode,
    ticket: Option<Ticket>,
    obstacle: Obstacle,
    /// A thread that is blocked in the kernel for us.
    blocked: Option<oneshot::Receiver<io::Result<()>>>,
    slot_bell: Option<Wakeup>,
}

impl Entry {
    pub fn open(directory: &Directory, key: &Key) -> Result<Self> {
        let (lock_name, board_name) = (directory::lock_name(key), directory::board_name(key));
        let (lock, lock_path) = match key {
            // Read-only as in flock(1): a script cannot be run while it is open for writing.
            Key::Raw(path) => {
                (files::open_named(path.as_ref(), OFlags::RDONLY | OFlags::CREATE), path.into())
            }
            Key::Name(_) => (
                directory.open_file(&lock_name, OFlags::RDONLY | OFlags::CREATE),
                directory.path_of(&lock_name),
            ),
        };
        let lock = lock.map_err(failed("open", &lock_path))?;
        let board = directory.open_or_add(&board_name)?;
        Ok(Self {
            is_new: board.metadata().is_ok_and(|board| board.len() == 0),
            files: Arc::new(Files { lock, board: Board(board) }),
            lock_path,
            board_path: directory.path_of(&board_name),
            is_raw: matches!(key, Key::Raw(_)),
            mode: Mode::Exclusive,
            ticket: None,
            obstacle: Obstacle::Holders,
            blocked: None,
            slot_bell: None,
        })
    }

    pub fn path(&self) -> &Path {
        &self.lock_path
    }

    pub fn is_new(&self) -> bool {
        self.is_new
    }

    /// A path that no longer names the file that we have open.
    pub fn replaced_path(&self) -> Option<&Path> {
        let open = [(&self.lock_path, &self.files.lock), (&self.board_path, &self.files.board.0)];
        open.into_iter()
            .find(|(path, file)| !files::names(path, file))
            .map(|(path, _)| path.as_path())
    }

    /// Keeps cleaners that go by age away.
    pub fn touch(&self) {
        let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
        for file in
            [&self.files.board.0].into_iter().chain((!self.is_raw).then_some(&self.files.lock))
        {
            let _ = rustix::fs::futimens(
                file,
                &Timestamps { last_access: now, last_modification: now },
            );
        }
    }

    pub fn attempt(&mut self, key: &Key, owner: &HolderInfo, line: Line) -> io::Result<Attempt> {
        self.mode = owner.mode;
        let taken = self.blocked.is_none() && self.try_take(key, owner, line)?;
        if taken {
            self.touch();
        }
        if self.replaced_path().is_some() {
            return Ok(Attempt::Replaced);
        }
        if taken {
            self.slot_bell = None;
            return self.files.board.leave_line().map(|()| Attempt::Taken);
        }
        let board = &self.files.board;
        Ok(Attempt::Busy(match line {
            Line::StayOut => None,
            Line::CutIn => Some(1),
            Line::Join => {
                self.ticket = Some(self.ticket.map_or_else(|| board.join(), Ok)?);
                Some(1 + board.count_ahead(self.ticket)?)
            }
        }))
    }

    fn try_take(&mut self, key: &Key, owner: &HolderInfo, line: Line) -> io::Result<bool> {
        let Files { lock, board } = &*self.files;
        if line == Line::CutIn {
            board.cut_in()?;
        }
        self.obstacle = if line != Line::CutIn && board.anyone_ahead(self.ticket)? {
            if board.has_cut_in()? { Obstacle::SomeoneCutIn } else { Obstacle::Holders }
        } else {
            match if self.mode.is_shared() { lock.try_lock_shared() } else { lock.try_lock() } {
                Ok(()) if board.sit(key, owner)? => return Ok(true),
                Ok(()) => Obstacle::FullSlots,
                Err(TryLockError::WouldBlock) => Obstacle::Holders,
                Err(TryLockError::Error(error)) => return Err(error),
            }
        };
        lock.unlock().map(|()| false)
    }

    pub async fn wait(&mut self, limit: Duration) -> io::Result<()> {
        match (&self.obstacle, &self.slot_bell) {
            (Obstacle::SomeoneCutIn, _) => tokio::time::sleep(limit.min(UNANNOUNCED)).await,
            (Obstacle::FullSlots, Some(bell)) => {
                drop(timeout(limit.min(UNANNOUNCED), bell.received()).await)
            }
            (Obstacle::FullSlots, None) => {
                self.slot_bell = Some(Wakeup::listen(&self.slot_bell_name()))
            }
            (Obstacle::Holders, _) => {
                let blocked = match &mut self.blocked {
                    Some(blocked) => blocked,
                    None => self.blocked.insert(self.block_in_thread()?),
                };
                if let Ok(result) = timeout(limit.min(RECHECK), blocked).await {
                    self.blocked = None;
                    result.map_err(|_| ErrorKind::Interrupted)??;
                }
            }
        }
        Ok(())
    }

    /// A blocked `flock` cannot be cancelled. If the entry is dropped meanwhile, the thread closes
    /// the files, and so lets go of whatever it got.
    fn block_in_thread(&self) -> io::Result<oneshot::Receiver<io::Result<()>>> {
        let (done, blocked) = oneshot::channel();
        let (files, ticket, shared) = (self.files.clone(), self.ticket, self.mode.is_shared());
        std::thread::Builder::new().spawn(move || {
            let mut result = ticket.map_or(Ok(()), |ticket| files.board.wait_for_turn(ticket));
            if result.is_ok() && !done.is_closed() {
                result = if shared { files.lock.lock_shared() } else { files.lock.lock() };
            }
            drop(files);
            let _ = done.send(result);
        })?;
        Ok(blocked)
    }

    fn slot_bell_name(&self) -> String {
        format!("{:032x}", Key::digest(&self.board_path.to_string_lossy()))
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        // The seat first: whoever gets the lock next must find it free.
        let _ = self.files.board.leave();
        let _ = self.files.lock.unlock();
        if let (Mode::Slots(_), None) = (self.mode, self.slot_bell.take()) {
            wakeup::send(&self.slot_bell_name());
        }
    }
}
