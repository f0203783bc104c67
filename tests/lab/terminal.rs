//! An interactive shell on a real pseudo-terminal, with the test as its user and its emulator.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};

use super::eventually;

/// The shell's prompt.
pub const PROMPT: &str = "outer> ";
/// When a program prints this character, ENQ, an emulator types its answerback message.
const ENQUIRY: char = '\x05';
/// The worst message that an emulator could have: it answers outgate's question with "once".
const ANSWERBACK: &str = "o\r";

/// The terminal. Its shell is killed when this is dropped.
pub struct Terminal {
    /// The emulator's side: keys are written to it, and the screen is read from it.
    master: File,
    /// The side that programs use.
    device: File,
    screen: Arc<Mutex<String>>,
    shell: Child,
}

impl Terminal {
    /// Starts a shell, and waits for its prompt.
    pub fn open() -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = File::from(openpt(flags).unwrap());
        unlockpt(&master).unwrap();
        let device = File::from(ioctl_tiocgptpeer(&master, flags).unwrap());
        let shell = Command::new("setsid")
            .args(["--ctty", "bash", "--norc", "--noediting", "-i"])
            .env("PS1", PROMPT)
            .stdin(device.try_clone().unwrap())
            .stdout(device.try_clone().unwrap())
            .stderr(device.try_clone().unwrap())
            .spawn()
            .unwrap();

        let screen = Arc::new(Mutex::new(String::new()));
        let shared_screen = screen.clone();
        let shared_master = master.try_clone().unwrap();
        std::thread::spawn(move || emulate(shared_master, &shared_screen));

        let terminal = Self {
            master,
            device,
            screen,
            shell,
        };
        terminal.expect(PROMPT);
        terminal
    }

    /// Types `keys`.
    pub fn keys(&self, keys: &str) -> &Self {
        (&self.master).write_all(keys.as_bytes()).unwrap();
        self
    }

    /// Types `line`, and presses Enter.
    pub fn enter(&self, line: &str) -> &Self {
        self.keys(&format!("{line}\n"))
    }

    /// Waits for `text`, and forgets the screen up to its end.
    #[track_caller]
    pub fn expect(&self, text: &str) -> &Self {
        self.shown_before(text);
        self
    }

    /// The same, and gives what came before `text`.
    #[track_caller]
    pub fn shown_before(&self, text: &str) -> String {
        let mut shown = String::new();
        eventually(text, || {
            let mut screen = self.screen.lock().unwrap();
            let Some((before, rest)) = screen.split_once(text) else {
                return false;
            };
            shown = before.to_owned();
            *screen = rest.to_owned();
            true
        });
        shown
    }

    /// Waits until the emulator has acted on everything that was printed so far, and forgets it.
    pub fn catch_up(&self) -> &Self {
        const MARK: &str = "[caught up]";
        (&self.device).write_all(MARK.as_bytes()).unwrap();
        self.expect(MARK)
    }

    /// Changes the size of the window.
    pub fn resize(&self, rows: u16, columns: u16) -> &Self {
        let size = Winsize {
            ws_row: rows,
            ws_col: columns,
            ws_xpixel: 0,
            ws_ypixel: 0,
        };
        tcsetwinsize(&self.master, size).unwrap();
        self
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        // It may have exited already.
        let _ = self.shell.kill();
        let _ = self.shell.wait();
    }
}

/// Shows what programs print, and answers their enquiries.
fn emulate(mut master: File, screen: &Mutex<String>) {
    let mut buffer = [0; 4096];
    while let Ok(count @ 1..) = master.read(&mut buffer) {
        let text = String::from_utf8_lossy(&buffer[..count]);
        for _ in text.matches(ENQUIRY) {
            master.write_all(ANSWERBACK.as_bytes()).unwrap();
        }
        // The transcript is shown if the test fails.
        print!("{text}");
        screen.lock().unwrap().push_str(&text);
    }
}
