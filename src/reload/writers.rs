//! Tells whether a file has been written to and not closed yet.
//!
//! This is only a hint. Without inotify, or for a writer on another machine, the answer is no, and
//! the watcher goes by time alone.

pub(super) use self::system::Writers;

#[cfg(target_os = "linux")]
mod system {
    use std::collections::{HashMap, HashSet};
    use std::mem::MaybeUninit;
    use std::os::fd::OwnedFd;
    use std::path::{Path, PathBuf};

    use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

    const EVENT_BUFFER_BYTES: usize = 4096;
    /// A busy writer could otherwise keep one update going for ever. The kernel queues this many.
    const MAX_EVENTS_PER_UPDATE: usize = 16_384;

    #[derive(Default)]
    pub(in crate::reload) struct Writers {
        inotify: Option<OwnedFd>,
        watches: HashMap<PathBuf, i32>,
        /// The watches whose last event was a write.
        unclosed: HashSet<i32>,
    }

    impl Writers {
        pub(in crate::reload) fn start(&mut self) {
            if self.inotify.is_none() {
                self.inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
            }
        }

        /// Follows the files that are at `paths` now, and takes in what has happened to them.
        pub(in crate::reload) fn update<'a>(&mut self, paths: impl Iterator<Item = &'a PathBuf>) {
            let Some(inotify) = &self.inotify else {
                return;
            };
            let before = std::mem::take(&mut self.watches);
            for path in paths {
                // A file that is watched already keeps its number.
                let events = WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE;
                if let Ok(watch) = inotify::add_watch(inotify, path, events) {
                    self.watches.insert(path.clone(), watch);
                }
            }
            let needed: HashSet<_> = self.watches.values().copied().collect();
            for watch in before.into_values() {
                if !needed.contains(&watch) {
                    let _ = inotify::remove_watch(inotify, watch);
                }
            }

            let mut buffer = [MaybeUninit::uninit(); EVENT_BUFFER_BYTES];
            let mut reader = inotify::Reader::new(inotify, &mut buffer);
            for _ in 0..MAX_EVENTS_PER_UPDATE {
                let Ok(event) = reader.next() else {
                    break;
                };
                if event.events().contains(ReadFlags::MODIFY) {
                    self.unclosed.insert(event.wd());
                } else if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                    self.unclosed.clear();
                } else {
                    self.unclosed.remove(&event.wd());
                }
            }
            self.unclosed.retain(|watch| needed.contains(watch));
        }

        pub(in crate::reload) fn is_open_for_writing(&self, path: &Path) -> bool {
            let watch = self.watches.get(path);
            watch.is_some_and(|watch| self.unclosed.contains(watch))
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use std::path::{Path, PathBuf};

    #[derive(Default)]
    pub(in crate::reload) struct Writers {}

    impl Writers {
        pub(in crate::reload) fn start(&mut self) {}

        pub(in crate::reload) fn update<'a>(&mut self, _: impl Iterator<Item = &'a PathBuf>) {}

        pub(in crate::reload) fn is_open_for_writing(&self, _: &Path) -> bool {
            false
        }
    }
}
