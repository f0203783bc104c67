//! An interactive shell on a real pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};

pub struct Terminal {
    master: File,
    screen: Arc<Mutex<String>>,
    shell: Child,
}

impl Terminal {
    pub fn open() -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = File::from(openpt(flags).unwrap());
        unlockpt(&master).unwrap();
        let side = || ioctl_tiocgptpeer(&master, flags).unwrap();
        let mut shell = Command::new("setsid");
        shell
            .args(["--ctty", "bash", "--norc", "--noediting", "-i"])
            .env("PS1", "outer> ");
        let shell = shell
            .stdin(side())
            .stdout(side())
            .stderr(side())
            .spawn()
            .unwrap();
        let (screen, mut output) = (
            Arc::new(Mutex::new(String::new())),
            master.try_clone().unwrap(),
        );
        let shown = screen.clone();
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(count @ 1..) = output.read(&mut buffer) {
                print!("{}", String::from_utf8_lossy(&buffer[..count]));
                *shown.lock().unwrap() += &String::from_utf8_lossy(&buffer[..count]);
            }
        });
        let terminal = Self {
            master,
            screen,
            shell,
        };
        terminal.expect("outer> ");
        terminal
    }

    pub fn keys(&self, keys: &str) -> &Self {
        (&self.master).write_all(keys.as_bytes()).unwrap();
        self
    }

    /// Waits for `text`, and forgets the screen up to there.
    #[track_caller]
    pub fn expect(&self, text: &str) -> &Self {
        super::eventually(text, || {
            let mut screen = self.screen.lock().unwrap();
            screen
                .find(text)
                .map(|at| screen.drain(..at + text.len()).count())
                .is_some()
        });
        self
    }

    pub fn resize(&self, rows: u16, columns: u16) -> &Self {
        tcsetwinsize(
            &self.master,
            Winsize {
                ws_row: rows,
                ws_col: columns,
                ws_xpixel: 0,
                ws_ypixel: 0,
            },
        )
        .unwrap();
        self
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = (self.shell.kill(), self.shell.wait());
    }
}
