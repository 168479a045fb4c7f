//! Tells a signal sent to lockrun's process group from one sent to lockrun alone.
//!
//! The kernel does not say which it was, and the job must get the same. So an idle process stays
//! in the group: if it has the signal too, the group was meant.

use super::clock::Moment;
use super::exit::Exit;
use super::process::{self, Descriptors, Pid};
use super::signals::{self, SIGCONT, SIGKILL, Signal, Signals};
use rustix::event::{PollFd, PollFlags, poll};
use std::io;
use std::os::unix::net::UnixDatagram;
use std::time::Duration;

/// How long the probe remembers a signal. If the parent got it too, it asks well within this time.
const REMEMBER_FOR: Duration = Duration::from_millis(250);

pub struct GroupProbe {
    pub pid: Pid,
    ours: UnixDatagram,
    _theirs: (UnixDatagram, Signals),
}

/// Must not allocate or lock, because the parent may have had other threads when it forked.
fn answer_questions(questions: &UnixDatagram, signals: &Signals, keeper: Pid) -> Exit {
    let mut seen = [None::<Moment>; 256];
    loop {
        let limit = seen
            .iter()
            .flatten()
            .min()
            .and_then(|&at| (at + REMEMBER_FOR).remaining().try_into().ok());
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
            if at.take_if(|at| at.elapsed() >= REMEMBER_FOR).is_some()
                && signals::is_fatal_by_default(signal as Signal)
            {
                let _ = signals::send(keeper, signal as Signal);
            }
        }
    }
}

impl GroupProbe {
    /// A fatal signal that reaches the probe alone is passed on to `keeper`.
    pub fn start(keeper: Pid) -> io::Result<Self> {
        let ((ours, theirs), signals) = (UnixDatagram::pair()?, Signals::new()?);
        ours.set_read_timeout(Some(REMEMBER_FOR))?;
        theirs.set_nonblocking(true)?;
        let body = || answer_questions(&theirs, &signals, keeper);
        // SAFETY: `answer_questions` neither allocates nor locks.
        let pid = unsafe { process::fork_unchecked(Descriptors::Shared, SIGKILL, body) }?;
        Ok(Self { pid, ours, _theirs: (theirs, signals) })
    }

    /// The kernel signals the newest members of a group first, so the probe has it by now.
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

    pub fn stop(self) {
        let _ = signals::send(self.pid, SIGKILL);
        process::wait_for(self.pid);
    }
}
