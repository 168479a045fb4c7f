//! Kills a process group when lockrun dies, with no living process needed.
//!
//! Closing one end of a pipe signals the owner of the other. Both ends are armed with SIGKILL, so
//! it does not matter which the kernel closes first, and the job holds neither.

use super::errno::check;
use super::process::Pid;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

const F_SETSIG: libc::c_int = 10;
const F_GETSIG: libc::c_int = 11;

/// Dropping it disarms it.
pub struct KillSwitch([OwnedFd; 2]);

impl KillSwitch {
    pub fn arm(group: Pid) -> io::Result<Self> {
        let switch = Self(rustix::pipe::pipe_with(rustix::pipe::PipeFlags::CLOEXEC)?.into());
        switch.set(libc::F_SETOWN, -group)?;
        switch.set(F_SETSIG, libc::SIGKILL)?;
        switch.set(libc::F_SETFL, libc::O_ASYNC)?;
        Ok(switch)
    }

    fn set(&self, property: libc::c_int, value: libc::c_int) -> io::Result<()> {
        for end in &self.0 {
            // SAFETY: the descriptor is open, and these commands take an integer.
            check(unsafe { libc::fcntl(end.as_raw_fd(), property, value) })?;
        }
        Ok(())
    }
}

/// Disarms the switches that a dead process left in the descriptor table that it shared with us.
pub fn disarm_all() {
    for fd in super::descriptors::all_open() {
        // SAFETY: these commands take an integer, and only a switch has SIGKILL as its signal.
        unsafe {
            if libc::fcntl(fd, F_GETSIG) == libc::SIGKILL {
                libc::fcntl(fd, libc::F_SETFL, 0);
            }
        }
    }
}

impl Drop for KillSwitch {
    fn drop(&mut self) {
        let _ = self.set(libc::F_SETFL, 0);
    }
}
