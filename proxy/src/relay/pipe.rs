//! Linux's part of the relay: pooled pipes for `splice`, and a view of the send queue.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
use socket2::SockRef;
use tokio::io::Interest;
use tokio::net::TcpStream;

const PIPE_SIZE: usize = 1 << 20;
/// Past 64 MiB of pipes the kernel shrinks every new pipe of this user, in any program. Transfers
/// that find no pipe are copied.
const MAX_PIPES: usize = 16;
/// Spare pipes are closed after this long.
const SPARE_TTL: Duration = Duration::from_secs(1);

static POOL: Mutex<PipePool> = Mutex::new(PipePool {
    spare: Vec::new(),
    lent: 0,
    is_sweep_due: false,
});
static SPLICED: AtomicU64 = AtomicU64::new(0);

struct PipePool {
    spare: Vec<PipeEnds>,
    lent: usize,
    /// Whether a [`Sweep`] exists, which will close the spare pipes.
    is_sweep_due: bool,
}

struct PipeEnds {
    read: OwnedFd,
    write: OwnedFd,
}

/// A pipe on loan from the pool.
pub(super) struct Pipe {
    /// `None` only while the pipe is being dropped.
    ends: Option<PipeEnds>,
    /// How many bytes are in the pipe.
    held: usize,
}

/// How many bytes this process has spliced.
pub(crate) fn spliced() -> u64 {
    SPLICED.load(Relaxed)
}

impl Pipe {
    pub(super) fn take() -> Option<Self> {
        let mut pool = POOL.lock();
        if pool.lent == MAX_PIPES {
            return None;
        }
        let ends = pool.spare.pop().or_else(open_pipe)?;
        pool.lent += 1;
        Some(Self {
            ends: Some(ends),
            held: 0,
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.held == 0
    }

    /// Takes what `from` has ready, which may be nothing.
    pub(super) fn fill(&mut self, from: &TcpStream) -> io::Result<usize> {
        let ends = self.ends.as_ref().ok_or(Errno::BADF)?;
        self.held = match splice(
            from,
            None,
            &ends.write,
            None,
            PIPE_SIZE,
            SpliceFlags::NONBLOCK,
        ) {
            Err(Errno::AGAIN) => 0,
            count => count?,
        };
        Ok(self.held)
    }

    pub(super) fn poll_drain(
        &mut self,
        cx: &mut Context<'_>,
        to: &TcpStream,
    ) -> Poll<io::Result<usize>> {
        let ends = self.ends.as_ref().ok_or(Errno::BADF)?;
        let attempt = || splice(&ends.read, None, to, None, self.held, SpliceFlags::NONBLOCK);
        let count = ready!(poll_write(cx, to, attempt))?;
        self.held -= count;
        SPLICED.fetch_add(count as u64, Relaxed);
        Poll::Ready(Ok(count))
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        let mut pool = POOL.lock();
        pool.lent -= 1;
        // A pipe that still holds one connection's bytes must never serve another.
        if self.is_empty()
            && let Some(ends) = self.ends.take()
        {
            pool.spare.push(ends);
        }
        let was_sweep_due = pool.is_sweep_due;
        pool.is_sweep_due = true;
        // A sweep takes the lock itself, and may run at once.
        drop(pool);
        if !was_sweep_due {
            schedule_sweep();
        }
    }
}

fn open_pipe() -> Option<PipeEnds> {
    let (read, write) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
    // A smaller pipe still works.
    let _ = fcntl_setpipe_size(&write, PIPE_SIZE);
    Some(PipeEnds { read, write })
}

/// Without a runtime to wait on, the sweep happens at once.
fn schedule_sweep() {
    let sweep = Sweep;
    if let Ok(runtime) = tokio::runtime::Handle::try_current() {
        runtime.spawn(async move {
            tokio::time::sleep(SPARE_TTL).await;
            drop(sweep);
        });
    }
}

/// Closes the spare pipes when it is dropped, so they are also closed if the runtime shuts down.
struct Sweep;

impl Drop for Sweep {
    fn drop(&mut self) {
        let mut pool = POOL.lock();
        pool.spare.clear();
        pool.is_sweep_due = false;
    }
}

/// Ready once the kernel has sent everything written to `socket`.
pub(super) fn poll_all_sent(cx: &mut Context<'_>, socket: &TcpStream) -> Poll<io::Result<()>> {
    // With this option, a TCP socket is writable only while nothing is unsent. Setting it fails on
    // a Unix socket, which never has unsent bytes.
    if SockRef::from(socket).set_tcp_notsent_lowat(1).is_err() {
        return Poll::Ready(Ok(()));
    }
    poll_write(cx, socket, || {
        let mut watched = [PollFd::new(socket, PollFlags::OUT)];
        let no_wait = Timespec::default();
        match rustix::event::poll(&mut watched, Some(&no_wait))? {
            0 => Err(Errno::AGAIN),
            _ => Ok(()),
        }
    })
}

/// Makes `attempt` whenever `socket` is writable, until it no longer would block.
fn poll_write<T>(
    cx: &mut Context<'_>,
    socket: &TcpStream,
    attempt: impl Fn() -> rustix::io::Result<T>,
) -> Poll<io::Result<T>> {
    loop {
        ready!(socket.poll_write_ready(cx))?;
        match socket.try_io(Interest::WRITABLE, || Ok(attempt()?)) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            outcome => return Poll::Ready(outcome),
        }
    }
}
