//! An interactive bash on a real pseudo-terminal.

use super::eventually;
use super::world::World;
use rustix::pty::{OpenptFlags, grantpt, ioctl_tiocgptpeer, openpt, unlockpt};
use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;
use std::sync::{Arc, Mutex};

pub struct Terminal {
    keyboard: File,
    screen: Arc<Mutex<String>>,
    seen: usize,
    shell: Child,
}

impl Terminal {
    pub fn open(world: &World) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let keyboard = File::from(openpt(flags).unwrap());
        grantpt(&keyboard).and_then(|()| unlockpt(&keyboard)).unwrap();
        let [stdin, stdout, stderr] =
            [(); 3].map(|()| ioctl_tiocgptpeer(&keyboard, flags).unwrap());
        let mut shell = world.program("setsid");
        shell
            .args(["--ctty", "env", "--default-signal", "bash", "--norc", "--noediting", "-i"])
            .env("PS1", "prompt> ")
            .env("TERM", "xterm");
        let shell = shell.stdin(stdin).stdout(stdout).stderr(stderr).spawn().unwrap();
        let screen = Arc::new(Mutex::new(String::new()));
        let (mut output, shown) = (keyboard.try_clone().unwrap(), screen.clone());
        std::thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(length @ 1..) = output.read(&mut bytes) {
                shown.lock().unwrap().push_str(&String::from_utf8_lossy(&bytes[..length]));
            }
        });
        let mut terminal = Self { keyboard, screen, seen: 0, shell };
        // With no echo, whatever appears was printed by a program.
        terminal.press("stty -echo cols 200 rows 24; echo re''ady\n").expect("ready");
        terminal
    }

    pub fn press(&mut self, keys: &str) -> &mut Self {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self
    }

    /// Waits for `text`, and returns what appeared since the last call, up to its end.
    #[track_caller]
    pub fn expect(&mut self, text: &str) -> String {
        let unseen = || self.screen.lock().unwrap()[self.seen..].to_owned();
        eventually(&format!("the terminal shows {text:?}"), || unseen().contains(text));
        let shown = unseen().split_inclusive(text).next().unwrap().to_owned();
        self.seen += shown.len();
        shown
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("screen:\n{}", self.screen.lock().unwrap());
        }
        let _ = self.shell.kill();
        let _ = self.shell.wait();
    }
}
