//! The threads that run the proxy.

use std::num::NonZeroUsize;

use anyhow::{Context as _, Result};
use tokio::runtime::{Builder, Runtime};

use crate::context::Context;

const MAX_WORKERS: usize = 8;
const WORKERS_VARIABLE: &str = "TOKIO_WORKER_THREADS";

/// With one worker, tasks run only while some thread is in [`Runtime::block_on`].
pub(crate) fn runtime(context: &Context) -> Result<Runtime> {
    let mut builder = match worker_count(context)? {
        // This scheduler runs tasks in the order of their waking, so that many connections take the
        // same step in a row. That answers about a tenth more requests than one worker of the other.
        1 => Builder::new_current_thread(),
        workers => {
            let mut builder = Builder::new_multi_thread();
            builder.worker_threads(workers);
            builder
        }
    };
    let built = builder.enable_all().build();
    built.context("cannot start the proxy's threads")
}

/// The proxy takes half of the cores. The rest are for its clients, which mostly run on this machine.
fn worker_count(context: &Context) -> Result<usize> {
    // tokio can read this variable itself, but it panics at a bad value.
    if let Some(value) = context.variable(WORKERS_VARIABLE) {
        let count: NonZeroUsize = value.to_string_lossy().parse().ok().with_context(|| {
            format!("{WORKERS_VARIABLE} must be a number above 0, and is {value:?}")
        })?;
        return Ok(count.get());
    }
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    Ok((cores / 2).clamp(1, MAX_WORKERS))
}
