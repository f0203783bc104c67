//! Closes descriptors that an untrusted client has had a hand in, away from the proxy's own threads.
//!
//! The last close of a TCP socket blocks for as long as the socket's `SO_LINGER` says, and whoever
//! made the socket chose that time.

use std::collections::VecDeque;

use parking_lot::Mutex;

/// Past this many threads, a close waits for one of them.
const MAX_THREADS: usize = 64;
/// A close that waits holds a descriptor. With this many waiting, the closer is backed up.
const MAX_WAITING: usize = 64;
const STACK_SIZE: usize = 128 * 1024;

static CLOSER: Mutex<Closer> = Mutex::new(Closer {
    waiting: VecDeque::new(),
    threads: 0,
});

struct Closer {
    waiting: VecDeque<Close>,
    threads: usize,
}

type Close = Box<dyn FnOnce() + Send>;

/// Runs `close` on a thread where blocking harms nobody.
pub(crate) fn run(close: impl FnOnce() + Send + 'static) {
    let mut closer = CLOSER.lock();
    closer.waiting.push_back(Box::new(close));
    closer.add_thread();
}

/// While this holds, Unix listeners take no new clients. That bounds the closes that wait.
pub(crate) fn is_backed_up() -> bool {
    let mut closer = CLOSER.lock();
    if closer.waiting.len() < MAX_WAITING {
        return false;
    }
    // The system may have refused a thread earlier, and no new close would try again.
    closer.add_thread();
    true
}

impl Closer {
    fn add_thread(&mut self) {
        if self.threads == MAX_THREADS {
            return;
        }
        let builder = std::thread::Builder::new()
            .name("closer".into())
            .stack_size(STACK_SIZE);
        if builder.spawn(work).is_ok() {
            self.threads += 1;
        }
    }
}

fn work() {
    while let Some(close) = next_or_retire() {
        close();
    }
}

fn next_or_retire() -> Option<Close> {
    let mut closer = CLOSER.lock();
    let next = closer.waiting.pop_front();
    if next.is_none() {
        closer.threads -= 1;
    }
    next
}
