//! One key's open files, from asking for the lock to letting it go.

use super::directory::{self, Directory, Location};
use super::failure::failed;
use super::holder_table::{HolderTable, StoredInfo, Ticket};
use crate::model::{HolderInfo, Key, Micros, Mode, Result};
use crate::store::Line;
use crate::store::wakeup::{self, Wakeup};
use crate::sys::files;
use rustix::fs::{OFlags, Timespec, Timestamps, UTIME_NOW, UTIME_OMIT};
use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::oneshot;
use tokio::time::timeout;

/// How often the first waiter checks that the path still names its file.
const RECHECK: Duration = Duration::from_secs(1);
/// The same for the others. They are woken when the first leaves, unless it is suspended.
const RECHECK_IN_LINE: Duration = Duration::from_secs(30);
/// How soon a waiter sees a change that sends no wakeup, such as a slot whose holder was killed.
const UNANNOUNCED: Duration = Duration::from_millis(100);

pub enum Attempt {
    Taken,
    Busy,
    /// The path names another file now, and a lock on ours would count for nothing.
    Replaced,
}

struct Files {
    lock: File,
    lock_path: PathBuf,
    /// A raw key goes without one if the store's directory cannot be written, as flock(1) does.
    table: Option<HolderTable>,
    table_path: PathBuf,
}

impl Files {
    fn replaced_path(&self) -> Option<&Path> {
        let table = self.table.as_ref().map(|table| (&self.table_path, &table.0));
        let mut open = [(&self.lock_path, &self.lock)].into_iter().chain(table);
        open.find(|(path, file)| !files::names(path, file)).map(|(path, _)| path.as_path())
    }
}

/// What a waiter waits for.
enum Obstacle {
    EarlierWaiters,
    Holders,
    FullSlots,
    SomeoneCutIn,
}

pub struct Entry {
    files: Arc<Files>,
    is_raw: bool,
    is_new: bool,
    mode: Mode,
    ticket: Option<Ticket>,
    obstacle: Obstacle,
    /// A thread that is blocked in the kernel for us.
    blocked: Option<oneshot::Receiver<io::Result<()>>>,
    slot_wakeup: Option<Wakeup>,
    /// Our position in the table and our info, until the disk has room for it.
    unwritten: Option<(u64, StoredInfo)>,
}

impl Entry {
    pub fn open(store: &Location, key: &Key, mode: Mode) -> Result<Self> {
        let (lock_name, table_name) = (directory::lock_name(key), directory::table_name(key));
        // Read-only as in flock(1): a script cannot be run while it is open for writing.
        let flags = OFlags::RDONLY | OFlags::CREATE;
        let (lock, lock_path, table) = match key {
            Key::Raw(path) => {
                let lock = files::open_named(path.as_ref(), flags)
                    .map_err(failed("open", path.as_ref()))?;
                let table = Directory::create(store).and_then(|it| it.open_or_add(&table_name));
                let needs_table = matches!(mode, Mode::Slots(_));
                (lock, path.into(), if needs_table { Some(table?) } else { table.ok() })
            }
            Key::Name(_) => {
                let directory = Directory::create(store)?;
                let path = directory.path_of(&lock_name);
                let lock = directory.open_file(&lock_name, flags).map_err(failed("open", &path))?;
                (lock, path, Some(directory.open_or_add(&table_name)?))
            }
        };
        let table_path = store.path().join(table_name);
        Ok(Self {
            is_new: table.as_ref().is_some_and(is_empty_file),
            files: Arc::new(Files { lock, lock_path, table: table.map(HolderTable), table_path }),
            is_raw: matches!(key, Key::Raw(_)),
            mode,
            ticket: None,
            obstacle: Obstacle::Holders,
            blocked: None,
            slot_wakeup: None,
            unwritten: None,
        })
    }

    pub fn path(&self) -> &Path {
        &self.files.lock_path
    }

    pub fn is_new(&self) -> bool {
        self.is_new
    }

    /// A path that no longer names the file that we have open.
    pub fn replaced_path(&self) -> Option<&Path> {
        self.files.replaced_path()
    }

    /// Keeps away cleaners that go by age, and writes the holder's info if that is still to do.
    /// Neither may fail the run: a full disk must not stop the job that cleans it.
    pub fn refresh(&mut self) {
        let Files { lock, table, .. } = &*self.files;
        let touch = |file: &File, modified| {
            let [last_access, last_modification] =
                [UTIME_NOW, modified].map(|tv_nsec| Timespec { tv_sec: 0, tv_nsec });
            let _ = rustix::fs::futimens(file, &Timestamps { last_access, last_modification });
        };
        // A script or a directory has not been modified, and make or a backup must not think so.
        touch(lock, if self.is_raw && !is_empty_file(lock) { UTIME_OMIT } else { UTIME_NOW });
        if let Some(table) = table {
            touch(&table.0, UTIME_NOW);
            self.unwritten.take_if(|(position, info)| table.write_info(*position, info).is_ok());
        }
    }

    pub fn attempt(&mut self, key: &Key, owner: &HolderInfo, line: Line) -> io::Result<Attempt> {
        let taken = self.blocked.is_none() && self.try_take(key, owner, line)?;
        if taken {
            self.refresh();
        }
        if self.replaced_path().is_some() {
            return Ok(Attempt::Replaced);
        }
        match &self.files.table {
            Some(table) if taken => {
                self.slot_wakeup = None;
                table.leave_line()?;
            }
            Some(table) if line == Line::Join && self.ticket.is_none() => {
                self.ticket = Some(table.join()?);
            }
            _ => {}
        }
        Ok(if taken { Attempt::Taken } else { Attempt::Busy })
    }

    /// First place is 1.
    pub fn place(&self, line: Line, exactly: bool) -> io::Result<Option<usize>> {
        Ok(match (line, &self.files.table, self.ticket) {
            (Line::CutIn, ..) => Some(1),
            (Line::Join, Some(table), Some(ticket)) => Some(match exactly {
                true => 1 + table.count_ahead(Some(ticket))?,
                false => 1 + table.estimate_ahead(ticket)?,
            }),
            _ => None,
        })
    }

    fn try_take(&mut self, key: &Key, owner: &HolderInfo, line: Line) -> io::Result<bool> {
        let Files { lock, table, .. } = &*self.files;
        self.obstacle = Obstacle::Holders;
        match table {
            Some(table) if line == Line::CutIn => table.cut_in()?,
            Some(table) if table.anyone_ahead(self.ticket)? => {
                let cut_in = table.has_cut_in()?;
                self.obstacle =
                    if cut_in { Obstacle::SomeoneCutIn } else { Obstacle::EarlierWaiters };
                // The blocked thread may have got the lock for us.
                return lock.unlock().map(|()| false);
            }
            _ => {}
        }
        match if self.mode.is_shared() { lock.try_lock_shared() } else { lock.try_lock() } {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(false),
            Err(TryLockError::Error(error)) => return Err(error),
        }
        let Some(table) = table else { return Ok(true) };
        let Some(position) = table.add_holder(self.mode)? else {
            self.obstacle = Obstacle::FullSlots;
            return lock.unlock().map(|()| false);
        };
        let info =
            StoredInfo { key: key.clone(), since: Micros::local_now(), owner: owner.clone() };
        self.unwritten = Some((position, info));
        Ok(true)
    }

    pub async fn wait(&mut self, limit: Duration) -> io::Result<()> {
        match (&self.obstacle, &self.slot_wakeup) {
            (Obstacle::SomeoneCutIn, _) => tokio::time::sleep(limit.min(UNANNOUNCED)).await,
            (Obstacle::FullSlots, Some(wakeup)) => {
                drop(timeout(limit.min(UNANNOUNCED), wakeup.received()).await)
            }
            (Obstacle::FullSlots, None) => {
                self.slot_wakeup = Some(Wakeup::listen(&self.slot_wakeup_name()))
            }
            (Obstacle::EarlierWaiters, _) => {
                let ticket = self.ticket;
                let turn = move |files: &Files| match (&files.table, ticket) {
                    (Some(table), Some(ticket)) => table.wait_for_turn(ticket),
                    _ => Ok(()),
                };
                self.block_on(turn, limit.min(RECHECK_IN_LINE)).await?;
            }
            (Obstacle::Holders, _) => {
                let lock = if self.mode.is_shared() { File::lock_shared } else { File::lock };
                self.block_on(move |files| lock(&files.lock), limit.min(RECHECK)).await?;
            }
        }
        Ok(())
    }

    /// Such a call cannot be cancelled, so it runs in a thread that later waits go on with. If the
    /// entry is dropped meanwhile, the thread closes the files, and so lets go of whatever it got.
    async fn block_on(
        &mut self,
        call: impl FnOnce(&Files) -> io::Result<()> + Send + 'static,
        limit: Duration,
    ) -> io::Result<()> {
        let blocked = match &mut self.blocked {
            Some(blocked) => blocked,
            None => {
                let ((done, blocked), files) = (oneshot::channel(), self.files.clone());
                std::thread::Builder::new().spawn(move || {
                    let result = call(&files);
                    drop(files);
                    let _ = done.send(result);
                })?;
                self.blocked.insert(blocked)
            }
        };
        let Ok(result) = timeout(limit, blocked).await else { return Ok(()) };
        self.blocked = None;
        result.map_err(|_| ErrorKind::Interrupted)?
    }

    fn slot_wakeup_name(&self) -> String {
        format!("{:032x}", Key::digest(&self.files.table_path.to_string_lossy()))
    }
}

fn is_empty_file(file: &File) -> bool {
    file.metadata().is_ok_and(|status| status.is_file() && status.len() == 0)
}

impl Drop for Entry {
    fn drop(&mut self) {
        // The table first: whoever gets the lock next must find our position free.
        let _ = self.files.table.as_ref().map(HolderTable::leave);
        let _ = self.files.lock.unlock();
        if let (Mode::Slots(_), None) = (self.mode, self.slot_wakeup.take()) {
            wakeup::send(&self.slot_wakeup_name());
        }
    }
}
