//! Writes to standard error, without letting a reader that has stopped hold a proxy up.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

use crate::threads;

/// How many bytes may wait for the reader. Past that, the oldest messages are dropped and counted.
const MAX_QUEUED: usize = 256 << 10;
/// A message's author waits this long for it to be written, so that it normally comes before
/// whatever the command prints next.
const USUAL_WRITE: Duration = Duration::from_millis(100);
/// A pipe takes this much in one piece. Smaller writes also show that a slow reader is still there.
const MAX_WRITE: usize = 4096;

static QUEUE: Mutex<Queue> = Mutex::new(Queue::new());
static CHANGED: Condvar = Condvar::new();

struct Queue {
    writer: Writer,
    messages: VecDeque<String>,
    queued_bytes: usize,
    dropped: u64,
    /// The thread has taken a message, and has not written all of it.
    is_writing: bool,
    /// An author has given up waiting, so no other waits until the queue has emptied.
    is_stalled: bool,
    /// How many writes have ended.
    progress: u64,
}

/// Who writes the messages.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Writer {
    /// Each author does, for as long as it takes.
    Author,
    /// A thread will, once there is a message.
    UnstartedThread,
    Thread,
}

/// From now on, a full standard error holds up nobody. Call [`flush`] before the process ends.
pub(crate) fn stop_blocking() {
    QUEUE.lock().writer = Writer::UnstartedThread;
}

/// Writes `text`, which is whole lines or a question.
pub(crate) fn write(text: String) {
    let mut queue = QUEUE.lock();
    if queue.writer == Writer::Author {
        drop(queue);
        write_in_pieces(&text, || ());
        return;
    }
    queue.push(text);
    // If no thread can be had now, the next message tries again.
    if queue.writer == Writer::UnstartedThread && threads::spawn("messages", write_queued).is_ok() {
        queue.writer = Writer::Thread;
    }
    CHANGED.notify_all();
    if !queue.is_stalled {
        CHANGED.wait_while_for(&mut queue, |queue| !queue.is_done(), USUAL_WRITE);
        queue.is_stalled = !queue.is_done();
    }
}

/// Waits until every message is written, or until the reader has taken nothing for `patience`.
pub(crate) fn flush(patience: Duration) {
    let mut queue = QUEUE.lock();
    if queue.writer == Writer::UnstartedThread {
        // The process could start no thread, and its messages may say why.
        while let Some(text) = queue.pop() {
            write_in_pieces(&text, || ());
        }
    }
    while !queue.is_done() {
        let before = queue.progress;
        let is_stuck = |queue: &mut Queue| !queue.is_done() && queue.progress == before;
        if CHANGED
            .wait_while_for(&mut queue, is_stuck, patience)
            .timed_out()
        {
            return;
        }
    }
}

fn write_queued() {
    loop {
        write_in_pieces(&next_message(), || {
            QUEUE.lock().progress += 1;
            CHANGED.notify_all();
        });
    }
}

fn next_message() -> String {
    let mut queue = QUEUE.lock();
    loop {
        if let Some(text) = queue.pop() {
            queue.is_writing = true;
            return text;
        }
        queue.is_writing = false;
        queue.is_stalled = false;
        CHANGED.notify_all();
        CHANGED.wait(&mut queue);
    }
}

fn write_in_pieces(text: &str, after_each: impl Fn()) {
    let standard_error = rustix::stdio::stderr();
    let mut rest = text.as_bytes();
    while !rest.is_empty() {
        match rustix::io::write(standard_error, &rest[..rest.len().min(MAX_WRITE)]) {
            Ok(count @ 1..) => {
                rest = &rest[count..];
                after_each();
            }
            Err(Errno::INTR) => {}
            // Another program that shares the stream has made it non-blocking.
            Err(Errno::AGAIN) => {
                let _ = poll(&mut [PollFd::new(&standard_error, PollFlags::OUT)], None);
            }
            // A closed standard error is no reason to stop.
            Ok(0) | Err(_) => return,
        }
    }
}

impl Queue {
    const fn new() -> Self {
        Self {
            writer: Writer::Author,
            messages: VecDeque::new(),
            queued_bytes: 0,
            dropped: 0,
            is_writing: false,
            is_stalled: false,
            progress: 0,
        }
    }

    /// The newest messages are the ones to keep, because a run's summary comes last.
    fn push(&mut self, text: String) {
        while self.queued_bytes + text.len() > MAX_QUEUED
            && let Some(oldest) = self.messages.pop_front()
        {
            self.queued_bytes -= oldest.len();
            self.dropped += 1;
        }
        self.queued_bytes += text.len();
        self.messages.push_back(text);
    }

    fn pop(&mut self) -> Option<String> {
        if self.dropped > 0 {
            let count = std::mem::take(&mut self.dropped);
            return Some(format!(
                "outgate: warning: {count} messages were lost, because standard error was full\n"
            ));
        }
        let text = self.messages.pop_front()?;
        self.queued_bytes -= text.len();
        Some(text)
    }

    fn is_done(&self) -> bool {
        self.messages.is_empty() && !self.is_writing
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_queue_drops_its_oldest_messages_and_says_how_many() {
        let mut queue = Queue::new();
        for letter in ["a", "b", "c", "d"] {
            queue.push(letter.repeat(MAX_QUEUED / 2));
        }
        assert!(queue.pop().unwrap().contains("2 messages were lost"));
        assert!(queue.pop().unwrap().starts_with('c'));
        assert!(queue.pop().unwrap().starts_with('d'));
        assert_eq!(queue.pop(), None);
    }
}
