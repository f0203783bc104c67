//! Notices that files have changed, and decides when they have stopped changing.
//!
//! Half a policy or half a list is often a valid one. So a file must be still for a while before it
//! is read, and for longer if there are signs that its writer has not finished.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::writers::Writers;
use crate::files::{Stamp, Stamps};

/// Files are polled. That works on any system, and also sees the swapped symlinks of Kubernetes.
const POLL: Duration = Duration::from_millis(200);
const POLL_WHILE_SETTLING: Duration = Duration::from_millis(10);
/// The other files wait this long for one that is being written, because they may belong together.
const PATIENCE: Duration = Duration::from_secs(2);
/// Following the files' writers makes a process some milliseconds slower to end, so a short run
/// does without.
const SHORT_RUN: Duration = Duration::from_secs(2);
/// An edit by hand removes a few lines. A file that has lost more may be only partly rewritten.
const MAX_EDITED_BYTES: u64 = 1024;

/// How long a file must be still.
#[derive(Clone, Copy)]
struct Wait {
    usual: Duration,
    /// Whoever asks for a reload says that the writing is over.
    on_request: Duration,
}

const AFTER_ONE_EDIT: Wait = Wait {
    usual: Duration::from_millis(100),
    on_request: Duration::from_millis(10),
};
const AFTER_SHRINKING: Wait = Wait {
    usual: Duration::from_secs(1),
    on_request: Duration::from_millis(300),
};
const AFTER_SEVERAL_WRITES: Wait = Wait {
    usual: Duration::from_secs(1),
    on_request: Duration::from_secs(1),
};
/// Some writers never close their file, so even this wait has an end.
const WHILE_OPEN_FOR_WRITING: Wait = Wait {
    usual: Duration::from_secs(30),
    on_request: Duration::from_secs(2),
};

pub(super) struct Watcher {
    files: BTreeMap<PathBuf, Watched>,
    writers: Writers,
    is_requested: bool,
    started: Instant,
}

struct Watched {
    /// The file as it was last seen.
    stamp: Stamp,
    /// What has happened to it since it was last loaded.
    change: Option<Change>,
}

struct Change {
    began: Instant,
    latest: Instant,
    size_before: u64,
    /// The same file was seen to change more than once.
    is_piecemeal: bool,
    is_open_for_writing: bool,
    /// A reload was asked for after the latest write.
    is_requested: bool,
    is_reported: bool,
}

impl Watcher {
    /// `stamps` are the versions that are in force.
    pub(super) fn new(stamps: &Stamps) -> Self {
        let mut files = BTreeMap::new();
        for (path, &stamp) in stamps {
            files.insert(path.clone(), Watched::new(stamp));
        }
        Self {
            files,
            writers: Writers::default(),
            is_requested: false,
            started: Instant::now(),
        }
    }

    pub(super) fn follow_writers(&mut self) {
        self.writers.start();
        self.writers.update(self.files.keys());
    }

    /// How long to wait before the next look.
    pub(super) fn pause(&self, now: Instant) -> Duration {
        let mut changes = self.files.values().filter_map(|file| file.change.as_ref());
        if changes.any(|change| !change.is_overdue(now)) {
            POLL_WHILE_SETTLING
        } else {
            POLL
        }
    }

    pub(super) fn look(&mut self, now: Instant) {
        for (path, file) in &mut self.files {
            let stamp = Stamp::of(path);
            if stamp != file.stamp {
                file.note_change(stamp, now);
            }
            let is_long_run = now - self.started >= SHORT_RUN;
            if stamp.identity.is_some() && (is_long_run || file.change.is_some()) {
                self.writers.start();
            }
        }
        self.writers.update(self.files.keys());
        for (path, file) in &mut self.files {
            if let Some(change) = &mut file.change {
                change.is_open_for_writing = self.writers.is_open_for_writing(path);
            }
        }
    }

    pub(super) fn request_reload(&mut self) {
        self.is_requested = true;
        for file in self.files.values_mut() {
            if let Some(change) = &mut file.change {
                change.is_requested = true;
            }
        }
    }

    /// If a reload is due, gives the files that are still being written and must be left out of it.
    pub(super) fn due(&mut self, now: Instant) -> Option<Vec<PathBuf>> {
        let mut is_wanted = self.is_requested;
        let mut must_wait = false;
        let mut unsettled = Vec::new();
        for (path, file) in &mut self.files {
            let Some(change) = &mut file.change else {
                continue;
            };
            if change.has_settled(file.stamp, now) {
                is_wanted = true;
            } else if change.is_overdue(now) {
                change.report_once(path);
                unsettled.push(path.clone());
            } else {
                must_wait = true;
            }
        }
        (is_wanted && !must_wait).then_some(unsettled)
    }

    /// Whether a load has `read` only versions that were seen to settle. If so, their changes are
    /// dealt with. If not, the others are watched until they settle.
    pub(super) fn accept(&mut self, read: &Stamps, unsettled: &[PathBuf], now: Instant) -> bool {
        let mut is_accepted = true;
        for (path, &stamp) in read {
            let file = self.files.entry(path.clone());
            let file = file.or_insert_with(|| Watched::new(Stamp::ABSENT));
            if stamp != file.stamp && !unsettled.contains(path) {
                file.note_change(stamp, now);
                is_accepted = false;
            }
        }
        if !is_accepted {
            return false;
        }
        self.is_requested = false;
        for (path, file) in &mut self.files {
            if !unsettled.contains(path) {
                file.change = None;
            }
        }
        true
    }

    pub(super) fn retain(&mut self, is_needed: impl Fn(&Path) -> bool) {
        self.files.retain(|path, _| is_needed(path));
    }
}

impl Watched {
    fn new(stamp: Stamp) -> Self {
        Self {
            stamp,
            change: None,
        }
    }

    fn note_change(&mut self, stamp: Stamp, now: Instant) {
        match &mut self.change {
            Some(change) => {
                change.latest = now;
                change.is_piecemeal = stamp.identity == self.stamp.identity;
                change.is_requested = false;
            }
            None => self.change = Some(Change::new(self.stamp.size, now)),
        }
        self.stamp = stamp;
    }
}

impl Change {
    fn new(size_before: u64, now: Instant) -> Self {
        Self {
            began: now,
            latest: now,
            size_before,
            is_piecemeal: false,
            is_open_for_writing: false,
            is_requested: false,
            is_reported: false,
        }
    }

    fn has_settled(&self, stamp: Stamp, now: Instant) -> bool {
        let wait = if self.is_open_for_writing {
            WHILE_OPEN_FOR_WRITING
        } else if self.is_piecemeal {
            AFTER_SEVERAL_WRITES
        } else if self.has_lost_much(stamp) {
            AFTER_SHRINKING
        } else {
            AFTER_ONE_EDIT
        };
        let needed = if self.is_requested {
            wait.on_request
        } else {
            wait.usual
        };
        now - self.latest >= needed
    }

    /// A file that is rewritten in place is emptied first.
    fn has_lost_much(&self, stamp: Stamp) -> bool {
        let lost = self.size_before.saturating_sub(stamp.size);
        lost > MAX_EDITED_BYTES || lost >= stamp.size
    }

    fn is_overdue(&self, now: Instant) -> bool {
        now - self.began >= PATIENCE
    }

    fn report_once(&mut self, path: &Path) {
        if !self.is_reported {
            tracing::warn!(
                "{} is still being written, so its last version holds until that ends",
                path.display()
            );
        }
        self.is_reported = true;
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::io::Write;

    use super::*;

    /// Two watched files, and a clock that only the test moves.
    struct Scene {
        folder: tempfile::TempDir,
        watcher: Watcher,
        now: Instant,
    }

    impl Scene {
        fn new() -> Self {
            let folder = tempfile::tempdir().unwrap();
            let mut stamps = Stamps::new();
            for name in ["list", "policy"] {
                let path = folder.path().join(name);
                std::fs::write(&path, "0123456789").unwrap();
                stamps.insert(path.clone(), Stamp::of(&path));
            }
            let mut watcher = Watcher::new(&stamps);
            watcher.follow_writers();
            Self {
                folder,
                watcher,
                now: Instant::now(),
            }
        }

        fn path(&self, name: &str) -> PathBuf {
            self.folder.path().join(name)
        }

        /// Gives the file back, still open.
        fn append(&mut self, name: &str) -> File {
            let mut file = File::options().append(true).open(self.path(name)).unwrap();
            file.write_all(b"x").unwrap();
            self.watcher.look(self.now);
            file
        }

        fn due_after(&mut self, wait: Duration) -> Option<Vec<PathBuf>> {
            self.now += wait;
            self.watcher.look(self.now);
            self.watcher.due(self.now)
        }
    }

    #[test]
    fn one_edit_is_loaded_after_a_short_wait() {
        let mut scene = Scene::new();
        assert_eq!(scene.due_after(PATIENCE), None);
        scene.append("list");
        assert_eq!(scene.due_after(AFTER_ONE_EDIT.on_request), None);
        assert_eq!(scene.due_after(AFTER_ONE_EDIT.usual), Some(vec![]));
    }

    #[test]
    fn a_request_shortens_the_wait() {
        let mut scene = Scene::new();
        scene.append("list");
        scene.watcher.request_reload();
        assert_eq!(scene.due_after(AFTER_ONE_EDIT.on_request), Some(vec![]));
    }

    #[test]
    fn a_file_that_has_lost_most_of_its_text_gets_longer() {
        let mut scene = Scene::new();
        std::fs::write(scene.path("list"), "012").unwrap();
        scene.watcher.look(scene.now);
        assert_eq!(scene.due_after(AFTER_ONE_EDIT.usual), None);
        assert_eq!(scene.due_after(AFTER_SHRINKING.usual), Some(vec![]));
    }

    #[test]
    fn a_long_file_has_lost_much_before_it_has_lost_half() {
        let change = Change::new(100_000, Instant::now());
        let of_size = |size| {
            let mut stamp = Stamp::ABSENT;
            stamp.size = size;
            stamp
        };
        assert!(change.has_lost_much(of_size(90_000)));
        assert!(!change.has_lost_much(of_size(99_900)));
    }

    #[test]
    fn a_file_that_grows_in_pieces_gets_longer_even_on_request() {
        let mut scene = Scene::new();
        scene.append("list");
        scene.append("list");
        scene.watcher.request_reload();
        assert_eq!(scene.due_after(AFTER_ONE_EDIT.usual), None);
        assert_eq!(scene.due_after(AFTER_SEVERAL_WRITES.usual), Some(vec![]));
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn a_file_waits_until_its_writer_closes_it() {
        let mut scene = Scene::new();
        let file = scene.append("list");
        assert_eq!(scene.due_after(WHILE_OPEN_FOR_WRITING.usual / 2), None);
        drop(file);
        assert_eq!(scene.due_after(Duration::ZERO), Some(vec![]));
    }

    #[test]
    fn a_file_that_never_settles_is_left_out_of_the_reload() {
        let mut scene = Scene::new();
        scene.append("policy");
        for _ in 0..3 {
            scene.append("list");
            scene.append("list");
            assert_eq!(scene.due_after(PATIENCE / 4), None);
        }
        scene.append("list");
        let list = scene.path("list");
        assert_eq!(scene.due_after(PATIENCE / 4), Some(vec![list]));
    }

    #[test]
    fn a_load_that_read_another_version_is_done_again() {
        let mut scene = Scene::new();
        let list = scene.path("list");
        std::fs::write(&list, "written after the last look").unwrap();
        let read = Stamps::from([(list.clone(), Stamp::of(&list))]);
        assert!(!scene.watcher.accept(&read, &[], scene.now));
        assert_eq!(scene.due_after(AFTER_ONE_EDIT.usual), Some(vec![]));
        assert!(scene.watcher.accept(&read, &[], scene.now));
        assert_eq!(scene.due_after(PATIENCE), None);
    }
}
