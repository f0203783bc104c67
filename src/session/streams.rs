//! Chooses the command's standard streams.
//!
//! Only job control keeps a command from reading a terminal while the user types at something else,
//! and any descriptor of a terminal can be read. So without job control the command gets none.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::thread::JoinHandle;

use outgate_sandbox::Streams;

use super::JobControl;

/// The threads that copy the command's output to the terminal.
///
/// Dropping this waits until they have copied all, so the sandbox must have been dropped before.
#[derive(Default)]
pub(super) struct Copiers(Vec<JoinHandle<()>>);

impl Copiers {
    /// Fills in those of the `chosen` streams that the command is not to share with this process.
    pub(super) fn complete(
        &mut self,
        mut chosen: Streams,
        job_control: JobControl,
    ) -> io::Result<Streams> {
        if job_control == JobControl::UntilExit {
            return Ok(chosen);
        }
        if chosen.input.is_none() {
            chosen.input = Some(File::open("/dev/null")?.into());
        }
        let mut terminal_pipe = None;
        if chosen.output.is_none() && io::stdout().is_terminal() {
            let pipe = self.pipe_to(io::stdout().as_fd())?;
            terminal_pipe = Some(pipe.try_clone()?);
            chosen.output = Some(pipe);
        }
        if chosen.errors.is_none() && io::stderr().is_terminal() {
            // One pipe for both streams keeps their lines in order.
            chosen.errors = match terminal_pipe {
                Some(pipe) => Some(pipe),
                None => Some(self.pipe_to(io::stderr().as_fd())?),
            };
        }
        Ok(chosen)
    }

    fn pipe_to(&mut self, terminal: BorrowedFd<'_>) -> io::Result<OwnedFd> {
        let mut terminal = File::from(terminal.try_clone_to_owned()?);
        let (mut reader, writer) = io::pipe()?;
        let copy = move || {
            // If the terminal is gone, the command finds its pipe closed.
            let _ = io::copy(&mut reader, &mut terminal);
        };
        self.0.push(std::thread::Builder::new().spawn(copy)?);
        Ok(writer.into())
    }
}

impl Drop for Copiers {
    fn drop(&mut self) {
        for copier in self.0.drain(..) {
            let _ = copier.join();
        }
    }
}
