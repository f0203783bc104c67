//! Keeps a future that seldom has news from slowing the busy task that it shares.
//!
//! A task polls all of its futures whenever any of them wakes it. For a connection, that is several
//! times in each request, and each wait for a drain or for a new policy would take a lock every time.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

/// Notes that the future has news, and wakes its task.
struct Bell {
    has_rung: AtomicBool,
    task: Waker,
}

/// Runs `future`, but polls it again only after it has itself woken the task.
pub(super) async fn on_standby<F: Future>(future: F) -> F::Output {
    let mut future = pin!(future);
    let mut last_bell: Option<Arc<Bell>> = None;
    poll_fn(|cx| {
        if let Some(bell) = &last_bell
            && !bell.has_rung.load(Ordering::Acquire)
            && bell.task.will_wake(cx.waker())
        {
            return Poll::Pending;
        }
        let bell = last_bell.insert(Arc::new(Bell {
            has_rung: AtomicBool::new(false),
            task: cx.waker().clone(),
        }));
        let waker = Waker::from(bell.clone());
        future.as_mut().poll(&mut Context::from_waker(&waker))
    })
    .await
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.has_rung.store(true, Ordering::Release);
        self.task.wake_by_ref();
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::time::Duration;

    use futures_util::FutureExt;
    use tokio::sync::oneshot;
    use tokio::task::yield_now;
    use tokio::time::{sleep, timeout};

    use super::*;

    const LONG: Duration = Duration::from_secs(60);

    #[tokio::test(start_paused = true)]
    async fn a_busy_neighbour_causes_no_polls() {
        let polls = Cell::new(0);
        let counted = poll_fn(|_| {
            polls.set(polls.get() + 1);
            Poll::<()>::Pending
        });
        let neighbour = async {
            for _ in 0..100 {
                yield_now().await;
            }
        };
        tokio::select! {
            biased;
            () = on_standby(counted) => unreachable!(),
            () = neighbour => {}
        }
        assert_eq!(polls.get(), 1);
    }

    #[tokio::test(start_paused = true)]
    async fn each_wake_up_gets_through() {
        let twice = on_standby(async {
            sleep(Duration::from_secs(1)).await;
            sleep(Duration::from_secs(1)).await;
        });
        let start = tokio::time::Instant::now();
        timeout(LONG, twice).await.unwrap();
        assert_eq!(start.elapsed(), Duration::from_secs(2));
    }

    #[tokio::test(start_paused = true)]
    async fn it_follows_a_move_to_another_task() {
        let (sender, receiver) = oneshot::channel();
        let mut waiting = Box::pin(on_standby(receiver));
        assert!(waiting.as_mut().now_or_never().is_none());
        let task = tokio::spawn(waiting);
        yield_now().await;
        sender.send(7).unwrap();
        assert_eq!(timeout(LONG, task).await.unwrap().unwrap(), Ok(7));
    }
}
