use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;

use outgate_matcher::Origin;
use tempfile::TempDir;

use super::*;
use crate::settings::{Author, PathAction, Reach};

/// A folder with a `project` and a `home` in it.
struct Machine {
    _folder: TempDir,
    root: PathBuf,
}

impl Machine {
    fn with(files: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        fs::create_dir(root.join("project")).unwrap();
        for file in files {
            let path = root.join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, "").unwrap();
        }
        Self {
            _folder: folder,
            root,
        }
    }

    fn link(&self, link: &str, target: &str) {
        symlink(target, self.root.join(link)).unwrap();
    }

    /// What `rules` cover, with spaces between the paths and semicolons between the rules.
    fn covered(&self, rules: &[PathRule]) -> String {
        let project = self.root.join("project");
        let context = Context::new(&project, [("HOME", self.root.join("home"))]);
        let mut lists = Vec::new();
        for covered in expand(rules, &project, &context).unwrap() {
            let mut names = Vec::new();
            for path in covered.paths.iter().chain(&covered.unsearched) {
                names.push(path.strip_prefix(&self.root).unwrap().to_string_lossy());
            }
            lists.push(names.join(" "));
        }
        lists.join("; ")
    }
}

fn denial(path: &str) -> PathRule {
    PathRule {
        start: None,
        path: path.to_owned(),
        action: PathAction::DenyRead,
        origin: Origin::named("test"),
        author: Author::File,
        reach: Reach::default(),
    }
}

fn denial_except(path: &str, exception: &str) -> PathRule {
    let mut rule = denial(path);
    rule.reach.except.push(exception.to_owned());
    rule
}

fn denial_through_links(path: &str) -> PathRule {
    let mut rule = denial(path);
    rule.reach.follow_links = true;
    rule
}

#[test]
fn each_shape_of_glob_matches_at_its_own_depth() {
    let machine = Machine::with(&["project/k", "project/a/k", "project/a/b/k", "project/c/k"]);
    for (glob, expected) in [
        ("?", "project/a project/c project/k"),
        ("*/k", "project/a/k project/c/k"),
        ("[a]/*/k", "project/a/b/k"),
        ("a/**/k", "project/a/b/k project/a/k"),
        ("{a/b,c}/k", "project/a/b/k project/c/k"),
        ("{*,*/**/*}/k", "project/a/b/k project/a/k project/c/k"),
        ("absent/**/k", ""),
        ("k/**/k", ""),
    ] {
        assert_eq!(machine.covered(&[denial(glob)]), expected, "{glob}");
    }
}

#[test]
fn a_folder_that_one_glob_denies_is_still_searched_for_another() {
    let machine = Machine::with(&["project/a/k"]);
    let covered = machine.covered(&[denial("**/a"), denial("**/k")]);
    assert_eq!(covered, "project/a; project/a/k");
}

#[test]
fn a_name_that_is_not_utf_8_matches() {
    let machine = Machine::with(&[]);
    let folder = machine.root.join(OsStr::from_bytes(b"project/\xff\n"));
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join(OsStr::from_bytes(b"caf\xe9.key")), "").unwrap();
    for glob in ["**/*.key", "*/c*.k?y"] {
        let covered = machine.covered(&[denial(glob)]);
        assert_eq!(covered, "project/\u{fffd}\n/caf\u{fffd}.key");
    }
}

#[test]
fn a_glob_covers_the_path_that_it_spells() {
    let machine = Machine::with(&["project/[slug]/page"]);
    assert_eq!(machine.covered(&[denial("[slug]")]), "project/[slug]");
}

#[test]
fn a_glob_that_is_longer_than_any_name_closes_no_folder() {
    let machine = Machine::with(&["project/k"]);
    let glob = format!("{{{}k}}", "other,".repeat(50));
    assert_eq!(machine.covered(&[denial(&glob)]), "project/k");
}

#[test]
fn an_exception_holds_only_for_its_own_denial() {
    let machine = Machine::with(&["project/a/x.env", "project/a/sample.env"]);
    let rules = [denial_except("**/*.env", "**/sample.env"), denial("**/s*")];
    assert_eq!(
        machine.covered(&rules),
        "project/a/x.env; project/a/sample.env"
    );
}

#[test]
fn an_exception_can_leave_a_whole_folder_alone() {
    let machine = Machine::with(&["project/a/k", "project/vendor/b/k"]);
    let rule = denial_except("**/k", "**/vendor/**");
    assert_eq!(machine.covered(&[rule]), "project/a/k");
}

#[test]
fn a_glob_for_the_whole_disk_covers_the_project_and_the_top_of_the_home() {
    let machine = Machine::with(&[
        "project/a/b/c/d/k",
        "home/a/b/k",
        "home/a/b/c/k",
        "elsewhere/k",
    ]);
    let covered = machine.covered(&[denial("/**/k")]);
    assert_eq!(covered, "home/a/b/k project/a/b/c/d/k");
}

#[test]
fn links_are_followed_only_on_request() {
    let machine = Machine::with(&["elsewhere/a/k"]);
    machine.link("project/link", "../elsewhere");
    let rules = [denial("**/k"), denial_through_links("**/k")];
    assert_eq!(machine.covered(&rules), "; elsewhere/a/k");
}

#[test]
fn a_second_link_to_a_folder_is_followed_if_its_name_matters() {
    let machine = Machine::with(&["elsewhere/k"]);
    for link in ["project/a", "project/keys", "project/z"] {
        machine.link(link, "../elsewhere");
    }
    let rule = denial_through_links("**/keys/k");
    assert_eq!(machine.covered(&[rule]), "elsewhere/k");
}

#[test]
fn links_that_lead_up_in_circles_or_into_the_kernel_end_the_walk() {
    let machine = Machine::with(&["project/a/status", "project/b/x", "elsewhere/status"]);
    machine.link("project/up", "..");
    machine.link("project/loop", "loop");
    machine.link("project/a/b", "../b");
    machine.link("project/b/a", "../a");
    machine.link("project/process", "/proc/self");
    let rule = denial_through_links("**/status");
    assert_eq!(machine.covered(&[rule]), "project/a/status");
}

#[test]
fn a_walk_stays_out_of_automounts_and_the_kernels_files() {
    let machine = Machine::with(&["project/a/k", "project/net/k", "project/proc/k"]);
    let project = machine.root.join("project");
    let context = Context::new(&project, [("HOME", "/nowhere")]);
    let folder = project.display();
    let table = format!("map {folder}/net autofs rw\nproc {folder}/proc proc rw\n");
    let mounts = Mounts::parse(table.as_bytes());
    let rule = denial("**/k");
    let search = Search {
        glob: FileGlob::new(&rule.path, &project, &context)
            .unwrap()
            .unwrap(),
        exceptions: Exceptions::default(),
        covered: Covered::nothing(&rule),
    };
    let starts = starts(&Area::Folder(project.clone()), &project, &context);
    let covered = Walk::new(vec![search], &mounts)
        .unwrap()
        .run(starts)
        .unwrap();
    assert_eq!(covered[0].paths, BTreeSet::from([project.join("a/k")]));
}

#[test]
fn a_folder_that_is_too_deep_to_list_is_denied_from_above() {
    let machine = Machine::with(&[]);
    let name = "n".repeat(MAX_NAME_BYTES);
    let top = machine.root.join("project").join(&name);
    let wrapper = machine.root.join("wrapper");
    fs::create_dir(&top).unwrap();
    // Each round moves the tree into a new folder, so that no call here needs a long path.
    for _ in 0..20 {
        fs::create_dir(&wrapper).unwrap();
        fs::rename(&top, wrapper.join(&name)).unwrap();
        fs::rename(&wrapper, &top).unwrap();
    }
    let covered = machine.covered(&[denial("**/k")]);
    assert!(covered.starts_with(&format!("project/{name}/{name}")));
}
