//! The jobs are checked against a model of what an overlay shows.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, FileType, Mode, lstat, mkdirat, mknodat};

use super::*;

const NAMES: [&str; 3] = ["a", "b", "c"];
const SEEDS: u64 = 150;

/// What an overlay of `layers`, the top first, shows: each path with its mode and content.
fn shown(layers: &[&Path]) -> BTreeMap<PathBuf, String> {
    let mut all = BTreeMap::new();
    for name in NAMES {
        let mut folders = Vec::new();
        for path in layers.iter().map(|layer| layer.join(name)) {
            let Ok(found) = lstat(&path) else { continue };
            if !is_folder(&found) {
                if folders.is_empty() && !marks::is_whiteout(&found) {
                    all.insert(name.into(), fs::read_to_string(path).unwrap());
                }
                break;
            }
            let mode = format!("{:o}", found.st_mode);
            all.entry(name.into()).or_insert(mode);
            let is_opaque = marks::is_opaque(File::open(&path).unwrap()).unwrap();
            folders.push(path);
            if is_opaque {
                break;
            }
        }
        if !folders.is_empty() {
            let folders: Vec<_> = folders.iter().map(PathBuf::as_path).collect();
            for (path, what) in shown(&folders) {
                all.insert(Path::new(name).join(path), what);
            }
        }
    }
    all
}

fn fill_at_random(folder: &Path, depth: u32, random: &mut fastrand::Rng) {
    for path in NAMES.map(|name| folder.join(name)) {
        match random.u8(..8) {
            0 => whiteout(&path),
            1 | 2 => fs::write(path, random.u32(..).to_string()).unwrap(),
            kind @ 3..=6 if depth > 0 => {
                fs::create_dir(&path).unwrap();
                fill_at_random(&path, depth - 1, random);
                if kind == 3 {
                    marks::make_opaque(File::open(&path).unwrap()).unwrap();
                }
                set_mode(&path, [0o755, 0o555, 0o700][random.usize(..3)]);
            }
            _ => {}
        }
    }
}

fn whiteout(path: &Path) {
    mknodat(CWD, path, FileType::CharacterDevice, Mode::empty(), 0).unwrap();
}

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
}

/// Three empty layers. This thread loses root's power over modes.
struct Layers {
    top: PathBuf,
    middle: PathBuf,
    bottom: PathBuf,
    root: PathBuf,
}

impl Layers {
    fn new() -> Self {
        let mut sets = rustix::thread::capabilities(None).unwrap();
        sets.effective = rustix::thread::CapabilitySet::empty();
        rustix::thread::set_capabilities(None, sets).unwrap();
        // Before Linux 6.6, a `/tmp` in memory has no extended attributes.
        let root = tempfile::tempdir_in("/var/tmp").unwrap().keep();
        let [top, middle, bottom] = ["top", "middle", "bottom"].map(|name| root.join(name));
        for layer in [&top, &middle, &bottom] {
            fs::create_dir(layer).unwrap();
        }
        Self {
            top,
            middle,
            bottom,
            root,
        }
    }

    fn at_random(seed: u64) -> Self {
        let layers = Self::new();
        let mut random = fastrand::Rng::with_seed(seed);
        for layer in [&layers.top, &layers.middle, &layers.bottom] {
            fill_at_random(layer, 3, &mut random);
        }
        layers
    }

    fn shown(&self) -> BTreeMap<PathBuf, String> {
        shown(&[&self.top, &self.middle, &self.bottom])
    }

    fn merge(&self, beneath: &Beneath, mut pace: Pace) -> bool {
        merge(&self.top, &self.middle, beneath, &mut pace).is_ok()
    }
}

impl Drop for Layers {
    fn drop(&mut self) {
        remove(&self.root, &mut Pace::unlimited()).unwrap();
    }
}

/// Makes folders inside each other, far beyond the longest path, with a file in the last.
fn nest(root: &Path, file: &str) {
    let mut cursor = Cursor::open(root, Need::Change).unwrap();
    for _ in 0..5000 {
        mkdirat(&cursor, "deep", Mode::empty()).unwrap();
        cursor.enter("deep".as_ref()).unwrap();
    }
    mknodat(&cursor, file, FileType::RegularFile, Mode::RUSR, 0).unwrap();
}

#[test]
fn a_merge_shows_the_same_wherever_it_is_cut_short() {
    for seed in 0..SEEDS {
        let layers = Layers::at_random(seed);
        let before = layers.shown();
        let mut beneath = Beneath::Anything;
        if seed % 2 == 0 {
            beneath = Beneath::Only(vec![layers.bottom.clone()]);
        }
        let mut steps = 1;
        while !layers.merge(&beneath, Pace::at_most(steps)) {
            assert_eq!(layers.shown(), before, "seed {seed}, after {steps} steps");
            assert!(steps < 100, "seed {seed} never ends");
            steps += 1;
        }
        assert_eq!(layers.shown(), before, "seed {seed}");
        assert!(!layers.top.exists());
    }
}

#[test]
fn a_copy_by_links_shows_the_same() {
    for seed in 0..SEEDS {
        let layers = Layers::at_random(seed);
        let before = layers.shown();
        let copy = layers.root.join("copy");
        copy_by_links(&layers.top, &copy, &mut Pace::unlimited()).unwrap();
        assert_eq!(shown(&[&copy, &layers.middle, &layers.bottom]), before);
        assert_eq!(layers.shown(), before);
    }
}

#[test]
fn a_whiteout_stays_only_if_it_hides_something() {
    let layers = Layers::new();
    fs::write(layers.bottom.join("a"), "").unwrap();
    fs::write(layers.middle.join("b"), "").unwrap();
    whiteout(&layers.top.join("a"));
    whiteout(&layers.top.join("b"));
    assert!(layers.merge(
        &Beneath::Only(vec![layers.bottom.clone()]),
        Pace::unlimited()
    ));
    let left = Cursor::open(&layers.middle, Need::Read).unwrap().names();
    assert_eq!(left.unwrap(), ["a"]);
}

#[test]
fn two_names_of_one_file_are_merged() {
    let layers = Layers::new();
    fs::write(layers.middle.join("a"), "same").unwrap();
    fs::hard_link(layers.middle.join("a"), layers.top.join("a")).unwrap();
    assert!(layers.merge(&Beneath::Anything, Pace::unlimited()));
    assert_eq!(fs::read(layers.middle.join("a")).unwrap(), b"same");
}

#[test]
fn no_job_follows_a_link() {
    let layers = Layers::new();
    let outside = &layers.bottom;
    fs::write(outside.join("a"), vec![1; 1 << 20]).unwrap();
    set_mode(outside, 0o500);
    symlink(outside, layers.middle.join("a")).unwrap();
    symlink(outside, layers.top.join("b")).unwrap();
    fs::create_dir(layers.top.join("a")).unwrap();
    fs::write(layers.top.join("a/planted"), "").unwrap();
    assert!(layers.middle.join("a/a").exists());

    let pace = &mut Pace::unlimited();
    assert!(measure(outside, pace).unwrap() >= 1 << 20);
    assert!(measure(&layers.top, pace).unwrap() < 1 << 20);
    copy_by_links(&layers.top, &layers.root.join("copy"), pace).unwrap();
    assert!(layers.root.join("copy/b").is_symlink());
    assert!(layers.merge(&Beneath::Anything, Pace::unlimited()));
    remove(&layers.middle, pace).unwrap();

    assert_eq!(outside.metadata().unwrap().mode() & 0o777, 0o500);
    assert_eq!(outside.read_dir().unwrap().count(), 1);
    assert_eq!(outside.join("a").metadata().unwrap().nlink(), 1);
}

#[test]
fn deep_trees_of_closed_folders_are_merged_measured_and_copied() {
    let layers = Layers::new();
    nest(&layers.top, "new");
    nest(&layers.middle, "old");
    assert!(layers.top.join("deep").read_dir().is_err());
    assert!(layers.merge(&Beneath::Anything, Pace::unlimited()));
    let pace = &mut Pace::unlimited();
    assert!(measure(&layers.middle, pace).unwrap() >= 5000 * 256);
    let copy = layers.root.join("copy");
    copy_by_links(&layers.middle, &copy, pace).unwrap();

    for tree in [&layers.middle, &copy] {
        assert_eq!(tree.join("deep").metadata().unwrap().mode() & 0o777, 0);
        let mut cursor = Cursor::open(tree, Need::Read).unwrap();
        while cursor.enter("deep".as_ref()).is_ok() {}
        let mut names = cursor.names().unwrap();
        names.sort();
        assert_eq!(names, ["new", "old"]);
    }
}

#[test]
fn a_file_with_two_names_is_counted_once() {
    let layers = Layers::new();
    fs::write(layers.top.join("a"), vec![1; 1 << 20]).unwrap();
    fs::hard_link(layers.top.join("a"), layers.top.join("b")).unwrap();
    let size = measure(&layers.top, &mut Pace::unlimited()).unwrap();
    assert_eq!(size >> 20, 1);
}

#[test]
fn a_cursor_does_not_follow_a_folder_that_was_moved_away() {
    let layers = Layers::new();
    fs::create_dir(layers.top.join("a")).unwrap();
    let mut cursor = Cursor::open(&layers.top, Need::Change).unwrap();
    cursor.enter("a".as_ref()).unwrap();
    fs::rename(layers.top.join("a"), layers.bottom.join("a")).unwrap();
    assert!(cursor.leave().is_err());
}

#[test]
fn a_folder_stays_opaque_only_if_its_run_saw_what_it_replaced() {
    let layers = Layers::new();
    for path in NAMES.map(|name| layers.top.join(name)) {
        fs::create_dir(&path).unwrap();
        marks::make_opaque(File::open(path).unwrap()).unwrap();
    }
    fs::create_dir(layers.bottom.join("a")).unwrap();
    fs::create_dir(layers.bottom.join("b")).unwrap();
    whiteout(&layers.middle.join("b"));
    let seen = [layers.middle.clone(), layers.bottom.clone()];
    hide_only_what_was_seen(&layers.top, &seen).unwrap();
    let is_opaque = |name| marks::is_opaque(File::open(layers.top.join(name)).unwrap()).unwrap();
    assert_eq!(NAMES.map(is_opaque), [true, false, false]);
}

#[test]
fn a_job_gives_way_to_a_waiting_run() {
    let layers = Layers::new();
    let path = layers.root.join("waiting");
    let mut pace = Pace::unlimited();
    pace.give_way_to(Some(File::create(&path).unwrap()));
    assert!((0..200).all(|_| pace.step().is_ok()));
    let waiting = File::open(&path).unwrap();
    waiting.lock_shared().unwrap();
    assert!((0..200).any(|_| pace.step().is_err()));
}
