//! Chooses the command's standard streams, and puts a pipe in front of any that would give too much.
//!
//! A network socket could be connected again, from the machine's network. A terminal can be read
//! through any descriptor, and only job control stops that while the user types at something else.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::thread::JoinHandle;

use outgate_sandbox::Streams;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

use super::JobControl;
use crate::threads;

const COPY_BYTES: usize = 16 << 10;

/// The threads that copy between those pipes and the real streams.
///
/// Dropping this waits until they have copied all, so the sandbox must have been dropped before.
#[derive(Default)]
pub(super) struct Copiers(Vec<JoinHandle<()>>);

impl Copiers {
    /// Gives the streams for the command. Those that were not `chosen` are this process's own.
    pub(super) fn complete(
        &mut self,
        mut chosen: Streams,
        job_control: JobControl,
    ) -> io::Result<Streams> {
        let shares_the_terminal = job_control == JobControl::UntilExit;
        if chosen.input.is_none() && !shares_the_terminal {
            chosen.input = Some(File::open("/dev/null")?.into());
        }
        let needs_a_pipe = |stream: BorrowedFd<'_>| {
            is_open_ended(stream) || (!shares_the_terminal && stream.is_terminal())
        };

        let input = or_own(chosen.input.as_ref(), rustix::stdio::stdin());
        if is_open_ended(input) {
            chosen.input = Some(self.pipe_from(input)?);
        }
        let output = or_own(chosen.output.as_ref(), rustix::stdio::stdout());
        let errors = or_own(chosen.errors.as_ref(), rustix::stdio::stderr());
        if needs_a_pipe(errors) && is_same_file(output, errors)? {
            // One pipe for both streams keeps their lines in order.
            let pipe = self.pipe_to(output)?;
            chosen.output = Some(pipe.try_clone()?);
            chosen.errors = Some(pipe);
            return Ok(chosen);
        }
        if needs_a_pipe(output) {
            chosen.output = Some(self.pipe_to(output)?);
        }
        if needs_a_pipe(errors) {
            chosen.errors = Some(self.pipe_to(errors)?);
        }
        Ok(chosen)
    }

    fn pipe_from(&mut self, source: BorrowedFd<'_>) -> io::Result<OwnedFd> {
        let (reader, writer) = io::pipe()?;
        self.start(source.try_clone_to_owned()?, writer.into())?;
        Ok(reader.into())
    }

    fn pipe_to(&mut self, destination: BorrowedFd<'_>) -> io::Result<OwnedFd> {
        let (reader, writer) = io::pipe()?;
        self.start(reader.into(), destination.try_clone_to_owned()?)?;
        Ok(writer.into())
    }

    fn start(&mut self, source: OwnedFd, destination: OwnedFd) -> io::Result<()> {
        let work = move || {
            // After a failure, the command finds its pipe closed.
            let _ = copy(source.as_fd(), destination.as_fd());
        };
        let started = threads::without_signals(|| std::thread::Builder::new().spawn(work))?;
        self.0.push(started);
        Ok(())
    }
}

impl Drop for Copiers {
    fn drop(&mut self) {
        for copier in self.0.drain(..) {
            let _ = copier.join();
        }
    }
}

fn or_own<'a>(chosen: Option<&'a OwnedFd>, own: BorrowedFd<'a>) -> BorrowedFd<'a> {
    chosen.map_or(own, AsFd::as_fd)
}

/// A socket that is not connected has nothing to copy, and the sandbox refuses it.
fn is_open_ended(stream: BorrowedFd<'_>) -> bool {
    Streams::could_reach_others(stream) && rustix::net::getpeername(stream).is_ok()
}

fn is_same_file(one: BorrowedFd<'_>, other: BorrowedFd<'_>) -> io::Result<bool> {
    let one = rustix::fs::fstat(one)?;
    let other = rustix::fs::fstat(other)?;
    Ok(one.st_dev == other.st_dev && one.st_ino == other.st_ino)
}

/// Unlike `io::copy`, this ends as soon as the destination closes, and either side may be non-blocking.
fn copy(source: BorrowedFd<'_>, destination: BorrowedFd<'_>) -> rustix::io::Result<()> {
    let mut buffer = vec![0; COPY_BYTES];
    loop {
        let mut watched = [
            PollFd::new(&source, PollFlags::IN),
            PollFd::new(&destination, PollFlags::empty()),
        ];
        rustix::io::retry_on_intr(|| poll(&mut watched, None))?;
        if !watched[1].revents().is_empty() {
            return Ok(());
        }
        match rustix::io::read(source, &mut buffer) {
            Ok(0) => return Ok(()),
            Ok(count) => write_all(destination, &buffer[..count])?,
            Err(Errno::AGAIN | Errno::INTR) => {}
            Err(error) => return Err(error),
        }
    }
}

fn write_all(destination: BorrowedFd<'_>, mut rest: &[u8]) -> rustix::io::Result<()> {
    while !rest.is_empty() {
        match rustix::io::write(destination, rest) {
            Ok(count) => rest = &rest[count..],
            Err(Errno::AGAIN | Errno::INTR) => {
                let _ = poll(&mut [PollFd::new(&destination, PollFlags::OUT)], None);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
