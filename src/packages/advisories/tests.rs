use std::fs;
use std::io::Write;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;
use std::time::Duration;

use flate2::Compression;
use flate2::write::DeflateEncoder;
use outgate_packages::{Ecosystem, Version};
use rawzip::{CompressionMethod, ZipArchiveWriter};
use serde_json::json;
use tempfile::TempDir;

use super::store::MAX_INDEXES;
use super::survey::MAX_FILES_CHECKED_AT_ONCE;
use super::*;

/// A home, and beside it the folder `osv`.
struct Machine(TempDir);

impl Machine {
    fn new() -> Self {
        let machine = Self(tempfile::tempdir().unwrap());
        fs::create_dir(machine.path("osv")).unwrap();
        machine
    }

    /// It has too many files to check before the start, and an index.
    fn with_large_folder() -> Self {
        let machine = Self::new();
        for number in 0..MAX_FILES_CHECKED_AT_ONCE {
            machine.put(&format!("osv/{number}.txt"), "");
        }
        machine.put("osv/npm/a.json", record("MAL-1", "evil"));
        machine.open("osv").unwrap();
        machine
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn put(&self, name: &str, contents: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    fn context(&self) -> Context {
        Context::new(self.0.path(), [("HOME", self.path("home"))])
    }

    fn open(&self, name: &str) -> Result<Advisories> {
        Advisories::open(&[self.path(name)], &self.context())
    }

    /// Stops before the part that is done in the background.
    fn open_unchecked(&self) -> Opened {
        let store = self.context().advisories_folder();
        let source = Source::new(&self.path("osv"), store.as_deref()).unwrap();
        let opened = source.open().unwrap();
        assert!(!opened.is_checked());
        opened
    }

    fn ids(&self, path: &str, name: &str) -> Vec<String> {
        ids(&self.open(path).unwrap(), &npm(name))
    }

    fn error(&self, path: &str) -> String {
        format!("{:#}", self.open(path).unwrap_err())
    }

    fn indexes(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.context().advisories_folder().unwrap()).unwrap();
        entries.map(|entry| entry.unwrap().path()).collect()
    }

    fn index(&self) -> PathBuf {
        let [index] = self.indexes().try_into().unwrap();
        index
    }
}

fn npm(name: &str) -> Name {
    Name::parse(Ecosystem::Npm, name).unwrap()
}

fn record(id: &str, name: &str) -> String {
    let package = json!({"ecosystem": "npm", "name": name});
    json!({"id": id, "affected": [{"package": package, "versions": ["1.0.0"]}]}).to_string()
}

fn find(advisories: &Advisories, name: &Name) -> Result<Vec<Advisory>> {
    let runtime = tokio::runtime::Builder::new_current_thread().build();
    runtime.unwrap().block_on(advisories.find(name))
}

fn ids(advisories: &Advisories, name: &Name) -> Vec<String> {
    let found = find(advisories, name).unwrap();
    found.into_iter().map(|one| one.id.into()).collect()
}

fn zip(files: &[(&str, &str)]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut archive = ZipArchiveWriter::new(&mut bytes);
    for (name, text) in files {
        let file = archive.new_file(*name);
        let file = file.compression_method(CompressionMethod::DEFLATE);
        let (mut entry, config) = file.start().unwrap();
        let mut writer = config.wrap(DeflateEncoder::new(&mut entry, Compression::fast()));
        writer.write_all(text.as_bytes()).unwrap();
        let (encoder, descriptor) = writer.finish().unwrap();
        encoder.finish().unwrap();
        entry.finish(descriptor).unwrap();
    }
    archive.finish().unwrap();
    bytes
}

fn inode(path: &Path) -> u64 {
    path.metadata().unwrap().ino()
}

#[test]
fn a_file_is_read_whatever_its_name() {
    let machine = Machine::new();
    machine.put("record", record("MAL-1", "evil"));
    machine.put("archive", zip(&[("a.json", &record("MAL-2", "evil"))]));
    assert_eq!(machine.ids("record", "evil"), ["MAL-1"]);
    assert_eq!(machine.ids("archive", "evil"), ["MAL-2"]);
    assert!(machine.ids("record", "good").is_empty());
}

#[test]
fn a_folder_is_read_with_its_folders_links_and_zip_files() {
    let machine = Machine::new();
    machine.put("osv/npm/evil/a.JSON", record("MAL-1", "evil"));
    machine.put("osv/b.zip", zip(&[("./b.json", &record("MAL-2", "evil"))]));
    machine.put("elsewhere/c.json", record("MAL-3", "evil"));
    symlink("../elsewhere", machine.path("osv/link")).unwrap();
    assert_eq!(machine.ids("osv", "evil"), ["MAL-1", "MAL-2", "MAL-3"]);
}

#[test]
fn hidden_files_and_other_kinds_are_passed_over() {
    let machine = Machine::new();
    let good = record("MAL-1", "evil");
    let files = [
        ("README.md", "text"),
        (".git/x.json", "text"),
        ("__MACOSX/._a.json", "text"),
        ("a.json", &good),
    ];
    for (name, text) in files {
        machine.put(&format!("osv/{name}"), text);
    }
    machine.put("all.zip", zip(&files));
    assert_eq!(machine.ids("osv", "evil"), ["MAL-1"]);
    assert_eq!(machine.ids("all.zip", "evil"), ["MAL-1"]);
}

#[test]
fn several_paths_add_up() {
    let machine = Machine::new();
    machine.put("a.json", record("MAL-1", "evil"));
    machine.put("b.json", record("MAL-2", "evil"));
    let paths = [machine.path("a.json"), machine.path("b.json")];
    let advisories = Advisories::open(&paths, &machine.context()).unwrap();
    assert_eq!(ids(&advisories, &npm("evil")), ["MAL-1", "MAL-2"]);
}

#[test]
fn a_name_is_found_in_any_spelling_and_only_in_its_registry() {
    let machine = Machine::new();
    let text = record("MAL-1", "Evil.Tool").replace("npm", "PyPI");
    machine.put("osv/a.json", text);
    let advisories = machine.open("osv").unwrap();
    let python = Name::parse(Ecosystem::PyPi, "evil_tool").unwrap();
    assert_eq!(ids(&advisories, &python), ["MAL-1"]);
    assert!(ids(&advisories, &npm("evil-tool")).is_empty());
}

#[test]
fn versions_and_ranges_survive_the_index() {
    let machine = Machine::new();
    let events = json!([
        {"introduced": "0"}, {"fixed": "1.0.0"},
        {"introduced": "2.0.0"}, {"last_affected": "3.0.0"},
        {"introduced": "5.0.0"},
    ]);
    let affected = json!({
        "package": {"ecosystem": "npm", "name": "evil"},
        "versions": ["4.0.0"],
        "ranges": [{"type": "SEMVER", "events": events}],
    });
    let text = json!({"id": "MAL-1", "affected": [affected]}).to_string();
    machine.put("osv/a.json", text);
    let found = find(&machine.open("osv").unwrap(), &npm("evil")).unwrap();
    let affects = |text: &str| found[0].affects(&Version::parse(Ecosystem::Npm, text).unwrap());
    assert!(
        ["0.1.0", "2.0.0", "3.0.0", "4.0.0", "9.0.0"]
            .into_iter()
            .all(affects)
    );
    assert!(!["1.0.0", "3.0.1", "4.0.1"].into_iter().any(affects));
}

#[test]
fn each_of_many_packages_gets_its_own_advisory() {
    let machine = Machine::new();
    let count = 500;
    for number in 0..count {
        let text = record(&format!("MAL-{number}"), &format!("p{number}"));
        machine.put(&format!("osv/{number}.json"), text);
    }
    let advisories = machine.open("osv").unwrap();
    for number in 0..count {
        let found = ids(&advisories, &npm(&format!("p{number}")));
        assert_eq!(found, [format!("MAL-{number}")]);
    }
}

#[test]
fn a_record_in_utf_16_is_read() {
    let machine = Machine::new();
    let text = format!("\u{feff}{}", record("MAL-1", "evil"));
    let bytes: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    machine.put("osv/a.json", bytes);
    assert_eq!(machine.ids("osv", "evil"), ["MAL-1"]);
}

#[test]
fn a_missing_path_is_an_error() {
    assert!(Machine::new().error("gone").contains("/gone"));
}

#[test]
fn a_malformed_record_is_an_error_that_names_its_file() {
    let machine = Machine::new();
    machine.put("osv/bad.json", "{\"id\": ");
    machine.put("all.zip", zip(&[("inner.json", "[]")]));
    assert!(machine.error("osv").contains("osv/bad.json"));
    let error = machine.error("all.zip");
    assert!(error.contains("all.zip") && error.contains("inner.json"));
}

#[test]
fn a_record_that_cannot_be_opened_is_an_error() {
    let machine = Machine::new();
    symlink("nowhere", machine.path("osv/broken.json")).unwrap();
    assert!(machine.error("osv").contains("broken.json"));
}

#[test]
fn a_device_in_place_of_a_record_is_an_error() {
    let machine = Machine::new();
    symlink("/dev/zero", machine.path("osv/a.json")).unwrap();
    assert!(machine.error("osv").contains("not a regular file"));
}

#[test]
fn a_loop_of_symlinks_is_an_error() {
    let machine = Machine::new();
    symlink(".", machine.path("osv/loop")).unwrap();
    assert!(machine.error("osv").contains("loop of symlinks"));
}

#[test]
fn no_damage_to_a_zip_file_loses_a_record() {
    let machine = Machine::new();
    let whole = zip(&[
        ("a.json", &record("MAL-1", "evil")),
        ("b.json", &record("MAL-2", "evil")),
    ]);
    let path = machine.path("all.zip");
    for position in 0..whole.len() {
        let mut flipped = whole.clone();
        flipped[position] ^= 1;
        for bytes in [&flipped, &whole[..position]] {
            fs::write(&path, bytes).unwrap();
            let mut builder = index::Builder::default();
            let Ok(tally) = records::read_all(&path, &mut builder) else {
                continue;
            };
            let bytes = builder.finish(Default::default(), tally).unwrap();
            let found = Index::from_bytes(bytes).unwrap().find(&npm("evil"));
            assert_eq!(found.unwrap().len(), 2, "damage at {position}");
        }
    }
}

#[test]
fn a_zip_file_cannot_unpack_to_a_huge_record() {
    let machine = Machine::new();
    let padded = record("MAL-1", "evil") + &" ".repeat(outgate_packages::osv::MAX_BYTES);
    machine.put("all.zip", zip(&[("a.json", &padded)]));
    assert!(machine.error("all.zip").contains("limit of 16 MiB"));
}

#[test]
fn a_zip_file_cannot_unpack_to_many_large_records() {
    let machine = Machine::new();
    let padded = record("MAL-1", "evil") + &" ".repeat(15 << 20);
    let one = ("a.json", padded.as_str());
    machine.put("all.zip", zip(&[one; 4]));
    assert!(machine.error("all.zip").contains("100 times its size"));
}

#[test]
fn a_repeat_start_uses_the_stored_index() {
    let machine = Machine::new();
    machine.put("osv/a.json", record("MAL-1", "evil"));
    let _first = machine.open("osv").unwrap();
    let before = inode(&machine.index());
    assert_eq!(machine.ids("osv", "evil"), ["MAL-1"]);
    assert_eq!(inode(&machine.index()), before);
}

#[test]
fn each_kind_of_change_is_noticed() {
    let machine = Machine::new();
    machine.put("osv/npm/a.json", record("MAL-1", "evil"));
    assert_eq!(machine.ids("osv", "evil"), ["MAL-1"]);
    machine.put("osv/npm/a.json", record("MAL-2", "evil"));
    assert_eq!(machine.ids("osv", "evil"), ["MAL-2"]);
    machine.put("osv/npm/b.json", record("MAL-3", "evil"));
    assert_eq!(machine.ids("osv", "evil"), ["MAL-2", "MAL-3"]);
    fs::remove_file(machine.path("osv/npm/a.json")).unwrap();
    assert_eq!(machine.ids("osv", "evil"), ["MAL-3"]);
}

#[test]
fn the_fingerprint_follows_what_the_records_say() {
    let machine = Machine::new();
    let fingerprint_with = |text: String| {
        machine.put("osv/a.json", text);
        machine.open("osv").unwrap().fingerprint()
    };
    let first = fingerprint_with(record("MAL-1", "evil"));
    assert_eq!(fingerprint_with(record("MAL-1", "evil") + "\n"), first);
    assert_ne!(fingerprint_with(record("MAL-1", "evim")), first);
}

#[test]
fn an_edit_that_keeps_size_and_time_is_noticed_in_a_large_folder() {
    let machine = Machine::with_large_folder();
    let path = machine.path("osv/npm/a.json");
    let time = path.metadata().unwrap().modified().unwrap();
    machine.put("osv/npm/a.json", record("MAL-1", "vile"));
    fs::File::open(path).unwrap().set_modified(time).unwrap();
    let advisories = machine.open("osv").unwrap();
    assert_eq!(ids(&advisories, &npm("vile")), ["MAL-1"]);
    assert!(ids(&advisories, &npm("evil")).is_empty());
    let next = machine.open("osv").unwrap();
    assert_ne!(next.fingerprint(), advisories.fingerprint());
}

#[test]
fn a_new_record_in_a_large_folder_changes_the_fingerprint_at_once() {
    let machine = Machine::with_large_folder();
    let before = machine.open_unchecked().index().fingerprint();
    machine.put("osv/npm/b.json", record("MAL-2", "vile"));
    let advisories = machine.open("osv").unwrap();
    assert_ne!(advisories.fingerprint, blake3::hash(&before));
    assert!(advisories.checked.initialized());
}

#[test]
fn a_record_that_breaks_in_a_large_folder_fails_each_lookup_and_the_next_start() {
    let machine = Machine::with_large_folder();
    machine.put("osv/npm/a.json", "{");
    let error = find(&machine.open("osv").unwrap(), &npm("good")).unwrap_err();
    assert!(error.to_string().contains("npm/a.json"));
    assert!(machine.error("osv").contains("npm/a.json"));
}

#[test]
fn a_record_that_is_removed_after_the_start_still_applies() {
    let machine = Machine::with_large_folder();
    let opened = machine.open_unchecked();
    // The clock for files can be a tick behind.
    std::thread::sleep(Duration::from_millis(20));
    fs::remove_file(machine.path("osv/npm/a.json")).unwrap();
    let indexes = opened.check().unwrap();
    let found = indexes
        .iter()
        .flat_map(|one| one.find(&npm("evil")).unwrap());
    assert_eq!(found.count(), 1);
    assert!(machine.ids("osv", "evil").is_empty());
}

#[test]
fn no_damage_to_an_index_loses_a_record() {
    let machine = Machine::new();
    machine.put("osv/a.json", record("MAL-1", "evil"));
    machine.open("osv").unwrap();
    let path = machine.index();
    let whole = fs::read(&path).unwrap();
    for position in 0..whole.len() {
        fs::write(&path, &whole[..position]).unwrap();
        assert!(Index::open(&path).is_none(), "cut at {position}");
        let mut flipped = whole.clone();
        flipped[position] ^= 1;
        fs::write(&path, flipped).unwrap();
        let is_noticed = Index::open(&path).is_none_or(|index| index.find(&npm("evil")).is_err());
        assert!(is_noticed, "damage at {position}");
    }
    assert_eq!(machine.ids("osv", "evil"), ["MAL-1"]);
}

#[test]
fn an_index_that_is_cut_short_is_made_again() {
    let machine = Machine::new();
    machine.put("osv/a.json", record("MAL-1", "evil"));
    machine.open("osv").unwrap();
    let whole = fs::read(machine.index()).unwrap();
    fs::write(machine.index(), &whole[..whole.len() - 1]).unwrap();
    assert_eq!(machine.ids("osv", "evil"), ["MAL-1"]);
    assert_eq!(fs::read(machine.index()).unwrap(), whole);
}

#[test]
fn a_run_keeps_its_index_when_another_replaces_it() {
    let machine = Machine::new();
    machine.put("osv/a.json", record("MAL-1", "evil"));
    let first = machine.open("osv").unwrap();
    machine.put("osv/a.json", record("MAL-22", "evil"));
    assert_eq!(machine.ids("osv", "evil"), ["MAL-22"]);
    assert_eq!(ids(&first, &npm("evil")), ["MAL-1"]);
}

#[test]
fn runs_that_start_together_each_get_a_whole_index() {
    let machine = Machine::new();
    machine.put("osv/a.json", record("MAL-1", "evil"));
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| assert_eq!(machine.ids("osv", "evil"), ["MAL-1"]));
        }
    });
    assert_eq!(machine.indexes().len(), 1);
}

#[test]
fn advisories_work_where_no_index_can_be_stored() {
    let machine = Machine::new();
    machine.put("home", "a file, and no folder");
    machine.put("osv/a.json", record("MAL-1", "evil"));
    assert_eq!(machine.ids("osv", "evil"), ["MAL-1"]);
}

#[test]
fn only_so_many_indexes_are_kept() {
    let machine = Machine::new();
    let names: Vec<_> = (0..=MAX_INDEXES).map(|n| format!("{n}.json")).collect();
    for name in &names {
        machine.put(name, record("MAL-1", "evil"));
    }
    for name in &names {
        machine.open(name).unwrap();
    }
    assert_eq!(machine.indexes().len(), MAX_INDEXES);
}

#[test]
fn what_matches_nothing_gets_a_warning() {
    let machine = Machine::new();
    let warnings = || {
        let path = machine.path("osv");
        let opened = Source::new(&path, None).unwrap().open().unwrap();
        opened.index().tally().warnings(&path).join("\n")
    };
    machine.put("osv/a.yaml", "id: MAL-1");
    assert!(warnings().contains("has no OSV record in JSON"));
    machine.put("osv/a.json", record("MAL-1", "evil"));
    assert_eq!(warnings(), "");
    machine.put("osv/b.json", record("MAL-2", "evil@1.0.0"));
    assert!(warnings().starts_with("`evil@1.0.0` in"));
}
