//! Runs the proxy's tasks while a session's own thread waits for its command.

use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use crate::context::Context;
use crate::{engine, threads};

/// How long the end waits for work that cannot be cancelled, because it blocks a thread.
const PATIENCE: Duration = Duration::from_secs(1);

/// Dropping this ends every task, and waits for that.
pub(super) struct Background {
    handle: Handle,
    /// The tasks run until this is dropped.
    keep_running: Option<oneshot::Sender<()>>,
    has_ended: mpsc::Receiver<()>,
}

impl Background {
    pub(super) fn start(context: &Context) -> Result<Self> {
        let runtime = threads::without_signals(|| engine::runtime(context))?;
        let handle = runtime.handle().clone();
        let (keep_running, must_end) = oneshot::channel();
        let (announce_end, has_ended) = mpsc::channel();
        let drive = move || {
            let _ = runtime.block_on(must_end);
            // This cancels the tasks and then waits for the blocking work, which may be waiting for
            // one of them. With one worker, `shutdown_timeout` would take the other order.
            drop(runtime);
            let _ = announce_end.send(());
        };
        threads::spawn("proxy", drive).context("cannot start the proxy's thread")?;
        Ok(Self {
            handle,
            keep_running: Some(keep_running),
            has_ended,
        })
    }

    pub(super) fn handle(&self) -> &Handle {
        &self.handle
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.keep_running = None;
        let _ = self.has_ended.recv_timeout(PATIENCE);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_each_scheduler(check: impl Fn(Background)) {
        for workers in ["1", "2"] {
            let context = Context::new("/", [("TOKIO_WORKER_THREADS", workers)]);
            check(Background::start(&context).unwrap());
        }
    }

    /// Returns once `work` has begun, so that it can no longer be cancelled.
    fn start_blocking(background: &Background, work: impl FnOnce() + Send + 'static) {
        let (announce, has_begun) = mpsc::channel();
        background.handle().spawn_blocking(move || {
            announce.send(()).unwrap();
            work();
        });
        has_begun.recv().unwrap();
    }

    /// An open question on the terminal is such work.
    #[test]
    fn blocking_work_that_waits_for_a_task_has_ended_by_the_end() {
        with_each_scheduler(|background| {
            let (held, released) = mpsc::channel::<()>();
            let (announce, has_ended) = mpsc::channel();
            background.handle().spawn(async move {
                let _held = held;
                std::future::pending::<()>().await;
            });
            start_blocking(&background, move || {
                released.recv().unwrap_err();
                std::thread::sleep(Duration::from_millis(20));
                announce.send(()).unwrap();
            });
            drop(background);
            assert_eq!(has_ended.try_recv(), Ok(()));
        });
    }

    #[test]
    fn blocking_work_that_goes_on_does_not_keep_the_session_from_ending() {
        with_each_scheduler(|background| {
            let (release, released) = mpsc::channel::<()>();
            start_blocking(&background, move || {
                let _ = released.recv_timeout(PATIENCE * 60);
            });
            drop(background);
            assert_eq!(release.send(()), Ok(()));
        });
    }
}
