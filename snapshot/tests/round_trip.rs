//! Makes random trees and random changes, undoes them, and compares the trees.
//!
//! `OUTGATE_SEEDS=FIRST..END` chooses other seeds.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used)]

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use fastrand::Rng;
use outgate_snapshot::{Conflicts, FileType, Limits, Project, Start, Store, Undone};
use rustix::fs::{CWD, Mode, mkfifoat};
use tempfile::TempDir;

/// Few names make files, folders and links take each other's places often.
const NAMES: [&[u8]; 7] = [b"a", b"b", b"c", b"a b", b"\xff\n", b"-rf", b"\x1b[2J"];
const FILE_MODES: [u32; 5] = [0o644, 0o600, 0o755, 0o444, 0o4755];
const FOLDER_MODES: [u32; 4] = [0o755, 0o700, 0o777, 0o1770];

/// Each path's mode, and its contents or target, read without the crate.
type Tree = BTreeMap<PathBuf, (u32, Vec<u8>)>;

struct World {
    rng: Rng,
    root: PathBuf,
    outside: PathBuf,
    project: Project,
    _folder: TempDir,
}

#[test]
fn an_undo_gives_the_first_tree_and_its_undo_the_second() {
    for seed in seeds() {
        let mut world = World::new(seed);
        let outside = read_tree(&world.outside);
        let before = read_tree(&world.root);
        let run = world.record_changes();
        let after = read_tree(&world.root);
        assert_eq!(world.listed_files(run), files_that_differ(&before, &after));

        let undone = world.undo(run, &[], Conflicts::Leave);
        assert_eq!(undone.outcome.left.items(), []);
        assert_same(&read_tree(&world.root), &before);
        if let Some(undo) = undone.number {
            world.project.clean().unwrap();
            let redone = world.undo(undo, &[], Conflicts::Leave);
            assert_eq!(redone.outcome.left.items(), []);
        }
        assert_same(&read_tree(&world.root), &after);
        assert_same(&read_tree(&world.outside), &outside);
    }
}

#[test]
fn undoing_one_path_at_a_time_gives_the_first_tree() {
    for seed in seeds() {
        let mut world = World::new(seed);
        let before = read_tree(&world.root);
        let run = world.record_changes();
        let mut paths: Vec<_> = world.listed_files(run).into_iter().collect();
        world.rng.shuffle(&mut paths);
        for path in paths.into_iter().take(3) {
            world.undo(run, &[path], Conflicts::Leave);
        }
        let undone = world.undo(run, &[], Conflicts::Leave);
        assert_eq!(undone.outcome.left.items(), []);
        assert_same(&read_tree(&world.root), &before);
    }
}

#[test]
fn later_work_outlasts_an_undo() {
    for seed in seeds() {
        let mut world = World::new(seed);
        let run = world.record_changes();
        let after = read_tree(&world.root);
        world.change_at_random(8);
        let later = read_tree(&world.root);
        let conflicts = [Conflicts::Leave, Conflicts::Copy][seed as usize % 2];
        world.undo(run, &[], conflicts);
        let now = read_tree(&world.root);
        for path in files_that_differ(&after, &later) {
            if let Some(work) = later.get(&path).filter(|entry| !is_folder(entry)) {
                assert_eq!(now.get(&path), Some(work), "{path:?}");
            }
        }
    }
}

#[test]
fn a_forced_undo_puts_every_file_back_and_can_be_undone() {
    for seed in seeds() {
        let mut world = World::new(seed);
        let before = read_tree(&world.root);
        let run = world.record_changes();
        let after = read_tree(&world.root);
        world.change_at_random(8);
        let later = read_tree(&world.root);

        let undone = world.undo(run, &[], Conflicts::Overwrite);
        assert_eq!(undone.outcome.left.items(), []);
        let now = read_tree(&world.root);
        for path in files_that_differ(&before, &after) {
            if let Some(old) = before.get(&path).filter(|entry| !is_folder(entry)) {
                assert_eq!(now.get(&path), Some(old), "{path:?}");
            }
        }
        if let Some(undo) = undone.number {
            world.undo(undo, &[], Conflicts::Leave);
        }
        assert_same(&read_tree(&world.root), &later);
    }
}

fn seeds() -> Range<u64> {
    let chosen = std::env::var("OUTGATE_SEEDS").unwrap_or("0..100".into());
    let (first, end) = chosen.split_once("..").unwrap();
    first.parse().unwrap()..end.parse().unwrap()
}

impl World {
    fn new(seed: u64) -> Self {
        println!("seed {seed}");
        // A disk would spend the test's time on flushing.
        let folder = tempfile::tempdir_in("/dev/shm").unwrap();
        let top = folder.path().canonicalize().unwrap();
        let root = top.join("project");
        let outside = top.join("outside");
        fs::create_dir(&root).unwrap();
        fs::create_dir(&outside).unwrap();
        fs::write(outside.join("a"), "not the project's").unwrap();
        let limits = Limits {
            max_age: Duration::MAX,
            max_size: u64::MAX,
        };
        let mut world = Self {
            rng: Rng::with_seed(seed),
            project: Store::new(&top.join("store"), limits).project(&root),
            root,
            outside,
            _folder: folder,
        };
        world.change_at_random(80);
        // Only files that have held still for a while are taken from the index.
        if seed.is_multiple_of(8) {
            std::thread::sleep(Duration::from_millis(120));
        }
        world
    }

    fn record_changes(&mut self) -> u64 {
        let recording = self.project.begin(&Start::default()).unwrap();
        let number = recording.number();
        let count = self.rng.usize(..30);
        self.change_at_random(count);
        assert!(recording.finish().unwrap().not_stored.is_none());
        number
    }

    fn undo(&self, run: u64, paths: &[PathBuf], conflicts: Conflicts) -> Undone {
        let run = self.project.run(run).unwrap();
        run.plan_undo(paths, conflicts).unwrap().apply().unwrap()
    }

    /// The listed paths, apart from those that only ever were folders.
    fn listed_files(&self, run: u64) -> BTreeSet<PathBuf> {
        let changes = self.project.run(run).unwrap().changes();
        let mut paths = BTreeSet::new();
        for change in changes.all.items() {
            if change.file_type != FileType::Folder {
                paths.insert(change.path.clone());
            }
        }
        paths
    }

    fn change_at_random(&mut self, count: usize) {
        for _ in 0..count {
            // A change that makes no sense for what is at its path is simply not made.
            let _ = self.change_once();
        }
    }

    fn change_once(&mut self) -> io::Result<()> {
        let path = self.pick_path();
        let found = path.symlink_metadata().ok();
        let is_file = found.as_ref().is_some_and(fs::Metadata::is_file);
        let is_folder = found.as_ref().is_some_and(fs::Metadata::is_dir);
        match self.rng.usize(..16) {
            0..=3 => fs::create_dir(&path),
            4..=6 if found.is_none() || is_file => fs::write(&path, self.contents()),
            7 if is_file => self.edit_by_stealth(&path),
            8 if is_file => set_mode(&path, self.rng.choice(FILE_MODES).unwrap()),
            8 if is_folder => set_mode(&path, self.rng.choice(FOLDER_MODES).unwrap()),
            9 => remove(&path),
            10 => fs::rename(&path, self.pick_path()),
            11 if is_file => fs::hard_link(&path, self.pick_path()),
            12 => {
                remove(&path)?;
                symlink(&self.outside, &path)
            }
            13 if is_folder => {
                remove(&path)?;
                fs::write(&path, self.contents())
            }
            13 => {
                remove(&path)?;
                fs::create_dir(&path)
            }
            14 => Ok(mkfifoat(CWD, &path, Mode::RUSR | Mode::WUSR)?),
            15 if found.is_none() => {
                let file = File::create(&path)?;
                file.write_all_at(b"x", self.rng.u64(..200_000))?;
                file.set_len(self.rng.u64(..200_000))
            }
            _ => Ok(()),
        }
    }

    /// Changes a byte, and keeps the size and the mtime.
    fn edit_by_stealth(&mut self, path: &Path) -> io::Result<()> {
        let file = File::options().write(true).open(path)?;
        let metadata = file.metadata()?;
        if metadata.len() > 0 {
            file.write_all_at(&[self.rng.u8(..)], self.rng.u64(..metadata.len()))?;
        }
        file.set_modified(metadata.modified()?)
    }

    /// A path whose parent is a real folder.
    fn pick_path(&mut self) -> PathBuf {
        let mut path = self.root.clone();
        loop {
            path.push(OsStr::from_bytes(self.rng.choice(NAMES).unwrap()));
            let is_folder = path.symlink_metadata().is_ok_and(|found| found.is_dir());
            if !is_folder || self.rng.usize(..4) == 0 {
                return path;
            }
        }
    }

    fn contents(&mut self) -> Vec<u8> {
        let length = self.rng.choice([0, 1, 1, 40, 40, 70_000]).unwrap();
        vec![self.rng.u8(..4); length]
    }
}

fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode))
}

fn remove(path: &Path) -> io::Result<()> {
    if path.symlink_metadata()?.is_dir() {
        return fs::remove_dir_all(path);
    }
    fs::remove_file(path)
}

fn read_tree(root: &Path) -> Tree {
    let mut tree = Tree::new();
    let mut folders = vec![root.to_owned()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).unwrap() {
            let path = entry.unwrap().path();
            let metadata = path.symlink_metadata().unwrap();
            let mut contents = Vec::new();
            if metadata.is_dir() {
                folders.push(path.clone());
            } else if metadata.is_file() {
                contents = fs::read(&path).unwrap();
            } else if metadata.is_symlink() {
                contents.extend(fs::read_link(&path).unwrap().as_os_str().as_bytes());
            }
            let inner = path.strip_prefix(root).unwrap().to_owned();
            tree.insert(inner, (metadata.mode(), contents));
        }
    }
    tree
}

fn is_folder((mode, _): &(u32, Vec<u8>)) -> bool {
    rustix::fs::FileType::from_raw_mode(*mode).is_dir()
}

/// The paths that differ, and whose last form is not a folder.
fn files_that_differ(old: &Tree, new: &Tree) -> BTreeSet<PathBuf> {
    let mut paths = BTreeSet::new();
    for (path, entry) in old.iter().chain(new) {
        if old.get(path) != new.get(path) && !is_folder(new.get(path).unwrap_or(entry)) {
            paths.insert(path.clone());
        }
    }
    paths
}

#[track_caller]
fn assert_same(found: &Tree, wanted: &Tree) {
    let outline = |entry: &(u32, Vec<u8>)| format!("{:o}, {} bytes", entry.0, entry.1.len());
    for path in found.keys().chain(wanted.keys()) {
        let ours = found.get(path);
        let theirs = wanted.get(path);
        assert!(
            ours == theirs,
            "{path:?} is {:?}, and should be {:?}",
            ours.map(outline),
            theirs.map(outline)
        );
    }
}
