//! Linux's part of the relay: pooled pipes for `splice`, and a view of the send queue.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
use socket2::SockRef;
use tokio::io::Interest;
use tokio::net::TcpStream;

use crate::stream::lock;

const PIPE_SIZE: usize = 1 << 20;
/// Past 64 MiB of pipes the kernel shrinks every new pipe of this user, in any program. Transfers
/// that find no pipe are copied.
const MAX_PIPES: usize = 16;
/// Spare pipes are closed after this long.
const SPARE_TTL: Duration = Duration::from_secs(1);

static POOL: Mutex<Pool> = Mutex::new(Pool {
    spare: Vec::new(),
    lent: 0,
    sweeping: false,
});
static SPLICED: AtomicU64 = AtomicU64::new(0);

struct Pool {
    spare: Vec<(OwnedFd, OwnedFd)>,
    lent: usize,
    sweeping: bool,
}

pub(super) struct Pipe {
    ends: Option<(OwnedFd, OwnedFd)>,
    held: usize,
}

pub(crate) fn spliced() -> u64 {
    SPLICED.load(Relaxed)
}

impl Pipe {
    pub(super) fn take() -> Option<Self> {
        let mut pool = lock(&POOL);
        if pool.lent == MAX_PIPES {
            return None;
        }
        let ends = pool.spare.pop().or_else(|| {
            let ends = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
            // A smaller pipe still works.
            let _ = fcntl_setpipe_size(&ends.1, PIPE_SIZE);
            Some(ends)
        })?;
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
        let (_, input) = self.ends.as_ref().ok_or(Errno::BADF)?;
        self.held = match splice(from, None, input, None, PIPE_SIZE, SpliceFlags::NONBLOCK) {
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
        let (output, _) = self.ends.as_ref().ok_or(Errno::BADF)?;
        let count = ready!(poll_write(cx, to, || splice(
            output,
            None,
            to,
            None,
            self.held,
            SpliceFlags::NONBLOCK
        )))?;
        self.held -= count;
        SPLICED.fetch_add(count as u64, Relaxed);
        Poll::Ready(Ok(count))
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        let mut pool = lock(&POOL);
        pool.lent -= 1;
        // A pipe that still holds one connection's bytes must never serve another.
        pool.spare
            .extend(self.ends.take().filter(|_| self.held == 0));
        let start_sweep = !std::mem::replace(&mut pool.sweeping, true);
        drop(pool);
        if let Some(sweep) = start_sweep.then(|| Sweep)
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(async move {
                tokio::time::sleep(SPARE_TTL).await;
                drop(sweep);
            });
        }
    }
}

/// Closes the spare pipes when dropped, also by a runtime that shuts down.
struct Sweep;

impl Drop for Sweep {
    fn drop(&mut self) {
        let mut pool = lock(&POOL);
        pool.spare.clear();
        pool.sweeping = false;
    }
}

/// Ready once the kernel has sent everything written to `socket`.
pub(super) fn poll_all_sent(cx: &mut Context<'_>, socket: &TcpStream) -> Poll<io::Result<()>> {
    // With this mark, TCP is writable only while nothing is unsent. Unix sockets queue nothing.
    if SockRef::from(socket).set_tcp_notsent_lowat(1).is_err() {
        return Poll::Ready(Ok(()));
    }
    poll_write(cx, socket, || {
        let ready = rustix::event::poll(
            &mut [PollFd::new(socket, PollFlags::OUT)],
            Some(&Timespec::default()),
        )?;
        if ready == 0 {
            Err(Errno::AGAIN)
        } else {
            Ok(())
        }
    })
}

fn poll_write<T>(
    cx: &mut Context<'_>,
    socket: &TcpStream,
    attempt: impl Fn() -> rustix::io::Result<T>,
) -> Poll<io::Result<T>> {
    loop {
        ready!(socket.poll_write_ready(cx))?;
        match socket.try_io(Interest::WRITABLE, || Ok(attempt()?)) {
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted
                ) => {}
            outcome => return Poll::Ready(outcome),
        }
    }
}
