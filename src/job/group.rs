//! The process group that a command runs in.

use crate::sys::kill_switch::KillSwitch;
use crate::sys::process::{self, Pid};
use crate::sys::spawn::NewGroup;
use std::io;

#[derive(Clone, Copy)]
pub enum Placement {
    /// With no terminal: a new one, which the kernel can kill should all of lockrun die.
    Own,
    /// On a terminal: the caller's, so that prompts, pagers and job control work untouched.
    Callers(Pid),
}

impl Placement {
    /// Also takes the keeper out of reach of signals to the caller's group.
    pub fn leave_callers_group() -> io::Result<Self> {
        let placement =
            if process::has_terminal() { Self::Callers(process::own_group()) } else { Self::Own };
        // A group outside our pid namespace shows as 0, and could not be joined again.
        if !matches!(placement, Self::Callers(0)) {
            rustix::process::setpgid(None, None)?;
        }
        Ok(placement)
    }

    pub fn is_callers(self) -> bool {
        matches!(self, Self::Callers(_))
    }
}

/// A group that is ready for its command.
pub struct Group {
    pub id: Pid,
    pub placement: Placement,
    /// Armed before the command starts, since it may fork at once.
    pub kill_switch: Option<KillSwitch>,
    _new: Option<NewGroup>,
}

impl Group {
    pub fn prepare(placement: Placement, front: Pid) -> io::Result<Self> {
        let (id, new) = match placement {
            Placement::Own => NewGroup::create().map(|group| (group.id, Some(group)))?,
            Placement::Callers(id) => (id, None),
        };
        // A group that the caller leads holds the calling script too.
        let is_ours = new.is_some() || id == front;
        let kill_switch = is_ours.then(|| KillSwitch::arm(id).ok()).flatten();
        Ok(Self { id, placement, kill_switch, _new: new })
    }
}
