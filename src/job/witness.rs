//! Tells a signal sent to lockrun's process group from one sent to lockrun alone.
//!
//! The kernel does not say which it was, and the job must get the same. So an idle process stays
//! in the group: if it has the signal too, the group was meant.

use crate::sys::Exit;
use crate::sys::clock::Moment;
use crate::sys::process::{self, Descriptors, Pid};
use crate::sys::signals::{self, SIGCONT, SIGKILL, Signal, Signals};
use rustix::event::{PollFd, PollFlags, poll};
use std::io;
use std::os::unix::net::UnixDatagram;
use std::time::Duration;

/// The front asks about a signal well within this time, if it got it too.
const MEMORY: Duration = Duration::from_millis(250);

pub struct Witness {
    pub pid: Pid,
    ours: UnixDatagram,
    _theirs: (UnixDatagram, Signals),
}

/// Allocates nothing, because the front may have had another thread when it forked.
fn testify(questions: &UnixDatagram, signals: &Signals, keeper: Pid) -> Exit {
    let mut seen = [None::<Moment>; 256];
    loop {
        let limit =
            seen.iter().flatten().min().and_then(|&at| (at + MEMORY).remaining().try_into().ok());
        let _ = poll(
            &mut [PollFd::new(questions, PollFlags::IN), PollFd::new(signals, PollFlags::IN)],
            limit.as_ref(),
        );
        let mut asked = [0];
        let is_asked = questions.recv(&mut asked).is_ok();
        while let Some(received) = signals.receive() {
            seen[received.signal as usize] = Some(Moment::now());
        }
        if is_asked {
            let _ =
                questions.send(&[asked[0], seen[usize::from(asked[0])].take().is_some().into()]);
        }
        for (signal, at) in seen.iter_mut().enumerate() {
            // It was sent to us alone, by someone who meant lockrun.
            if at.take_if(|at| at.elapsed() >= MEMORY).is_some()
                && signals::is_fatal_by_default(signal as Signal)
            {
                let _ = signals::send(keeper, signal as Signal);
            }
        }
    }
}

impl Witness {
    pub fn start(keeper: Pid) -> io::Result<Self> {
        let ((ours, theirs), signals) = (UnixDatagram::pair()?, Signals::new()?);
        ours.set_read_timeout(Some(MEMORY))?;
        theirs.set_nonblocking(true)?;
        let pid =
            process::fork(Descriptors::Shared, SIGKILL, || testify(&theirs, &signals, keeper))?;
        Ok(Self { pid, ours, _theirs: (theirs, signals) })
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
