//! Tells a signal sent to lockrun's process group from one sent to lockrun alone.
//!
//! The kernel does not say which it was, and the job must get the same. So an idle process stays
//! in the group: if it has the signal too, the group was meant.

use crate::outcome::Exit;
use crate::sys::process::{self, Descriptors, Pid};
use crate::sys::signals::{self, SIGCONT, SIGKILL, Signal};
use std::io;
use std::os::unix::net::UnixDatagram;
use std::time::Duration;

pub struct Witness {
    pub pid: Pid,
    ours: UnixDatagram,
    _theirs: UnixDatagram,
}

impl Witness {
    pub fn start() -> io::Result<Self> {
        let (ours, theirs) = UnixDatagram::pair()?;
        ours.set_read_timeout(Some(Duration::from_millis(500)))?;
        let pid = process::fork(Descriptors::Shared, SIGKILL, || {
            let mut asked = [0];
            while theirs.recv(&mut asked).is_ok() {
                let _ = theirs.send(&[asked[0], signals::consume(asked[0].into()).into()]);
            }
            Exit::SUCCESS
        })?;
        Ok(Self { pid, ours, _theirs: theirs })
    }

    /// The kernel signals the newest members of a group first, so the witness has it by now.
    pub fn got(&self, signal: Signal) -> bool {
        let mut answer = [0; 2];
        let _ = self.ours.send(&[signal as u8]);
        while self.ours.recv(&mut answer).is_ok() {
            if answer[0] == signal as u8 {
                return answer[1] == 1;
            }
        }
        false
    }

    pub fn resume(&self) {
        let _ = signals::send(self.pid, SIGCONT);
    }

    pub fn dismiss(self) {
        let _ = signals::send(self.pid, SIGKILL);
        process::wait_for(self.pid);
    }
}
