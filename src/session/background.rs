//! Runs the proxy's tasks while a session's own thread waits for its command.

use std::thread::{Builder, JoinHandle};
use std::time::Duration;

use anyhow::{Context as _, Result};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use crate::context::Context;
use crate::{engine, threads};

/// How long the end waits for work that cannot be cancelled, such as the C library's lookup of a name.
const PATIENCE: Duration = Duration::from_secs(1);

/// Dropping this ends every task, and waits for that.
pub(super) struct Background {
    handle: Handle,
    /// Fields are dropped in order, and the thread ends only once this one has been.
    _keep_running: oneshot::Sender<()>,
    _thread: Driver,
}

/// Waits for the thread when it is dropped.
struct Driver(Option<JoinHandle<()>>);

impl Background {
    pub(super) fn start(context: &Context) -> Result<Self> {
        let runtime = threads::without_signals(|| engine::runtime(context))?;
        let handle = runtime.handle().clone();
        let (keep_running, ended) = oneshot::channel();
        let drive = move || {
            let _ = runtime.block_on(ended);
            runtime.shutdown_timeout(PATIENCE);
        };
        let builder = Builder::new().name("proxy".into());
        let thread = threads::without_signals(|| builder.spawn(drive))
            .context("cannot start the proxy's thread")?;
        Ok(Self {
            handle,
            _keep_running: keep_running,
            _thread: Driver(Some(thread)),
        })
    }

    pub(super) fn handle(&self) -> &Handle {
        &self.handle
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        if let Some(thread) = self.0.take() {
            let _ = thread.join();
        }
    }
}
