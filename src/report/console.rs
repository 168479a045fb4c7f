//! stderr, written from a thread of its own so that a full pipe cannot hold lockrun up.

use crate::sys::process;
use std::io::{Write, stderr};
use std::sync::mpsc::{self, Sender};
use std::time::Duration;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// How long lockrun stays, once the lock is released, for a stderr that nobody reads.
const LONGEST_FLUSH: Duration = Duration::from_secs(2);

enum Task {
    Print(String),
    ShowLive(String),
    Call(Box<dyn FnOnce() + Send>),
}

/// The thread starts with the first line, so a clean run has none.
#[derive(Default)]
pub struct Console(Option<Sender<Task>>);

impl Console {
    pub fn print(&mut self, line: String) {
        self.give(Task::Print(line));
    }

    pub fn show_live(&mut self, line: String) {
        self.give(Task::ShowLive(line));
    }

    pub fn flush_then(&mut self, then: impl FnOnce() + Send + 'static) {
        if self.0.is_some() { self.give(Task::Call(Box::new(then))) } else { then() }
    }

    pub fn finish(&mut self) {
        if self.0.is_some() {
            let (done, flushed) = mpsc::channel();
            self.flush_then(move || _ = done.send(()));
            let _ = flushed.recv_timeout(LONGEST_FLUSH);
        }
    }

    fn give(&mut self, task: Task) {
        let tasks = self.0.get_or_insert_with(|| {
            let (tasks, received) = mpsc::channel();
            let _ = std::thread::Builder::new().spawn(move || received.iter().fold(0, perform));
            tasks
        });
        if let Err(refused) = tasks.send(task) {
            perform(0, refused.0);
        }
    }
}

/// Takes and returns the width of the live line on the screen.
fn perform(live_width: usize, task: Task) -> usize {
    let erase = if live_width > 0 { format!("\r{:live_width$}\r", "") } else { String::new() };
    let write = |text: &str| drop(stderr().write_all(format!("{erase}{text}").as_bytes()));
    match task {
        Task::Print(line) => write(&(line + "\n")),
        Task::ShowLive(line) if is_foreground() => {
            let line = fit(&line);
            write(&line);
            return line.width();
        }
        Task::ShowLive(_) => {}
        Task::Call(then) => {
            write("");
            then();
        }
    }
    0
}

fn is_foreground() -> bool {
    rustix::termios::tcgetpgrp(stderr())
        .map_or(true, |group| group.as_raw_pid() == process::own_group())
}

/// A line that wraps cannot be redrawn.
fn fit(line: &str) -> String {
    let columns = rustix::termios::tcgetwinsize(stderr())
        .ok()
        .map(|size| usize::from(size.ws_col))
        .filter(|&columns| columns > 0);
    let mut width = 0;
    let fits = |character: &char| {
        width += character.width().unwrap_or(0);
        columns.is_none_or(|columns| width < columns)
    };
    line.chars().take_while(fits).collect()
}
