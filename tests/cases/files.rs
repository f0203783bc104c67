//! What the command can read and write: the modes, and the rules for paths.

use super::sockets::python;
use crate::lab::*;

#[test]
fn the_project_is_writable() {
    at_each_level(|_| {
        let script = "set -e
            mkdir a b
            touch a/file
            mv a/file b/";
        run("", script).ok();
    });
}

#[test]
fn the_standard_output_can_be_opened_by_name() {
    at_each_level(|_| {
        assert_eq!(run("", "echo out >/dev/stdout").ok().out, "out\n");
    });
}

#[test]
fn the_home_is_read_only() {
    at_each_level(|_| {
        closed("", "touch ~/probe", Refused::ReadOnly);
        closed("", "touch /srv/home/other", Refused::ReadOnly);
        closed("", "echo >>~/.gitconfig", Refused::ReadOnly);
    });
}

#[test]
fn a_file_in_the_home_cannot_be_emptied() {
    at_each_level(|_| {
        let by_name = python("os.truncate('/srv/home/notes', 0)");
        let by_opening = python("os.open('/srv/home/notes', os.O_RDONLY | os.O_TRUNC)");
        for script in [by_name, by_opening] {
            write("/srv/home/notes", "text");
            run("", &script).says(1, &["Error"]);
            assert_eq!(read("/srv/home/notes"), "text");
            sh(&script).ok();
            assert_eq!(read("/srv/home/notes"), "");
        }
    });
}

#[test]
fn a_file_given_as_input_cannot_be_written() {
    at_each_level(|_| {
        write("/srv/home/notes", "text");
        let script = "sh -c 'cat; echo changed >/proc/self/fd/0' </srv/home/notes";
        sh(&format!("outgate run -- {script}")).says(2, &["text"]);
        assert_eq!(read("/srv/home/notes"), "text");
        sh(script).ok();
        assert_eq!(read("/srv/home/notes"), "changed\n");
    });
}

#[test]
fn modes_in_the_home_cannot_be_changed() {
    with_namespaces(|_| closed("", "chmod 600 ~/.gitconfig", Refused::ReadOnly));
}

#[test]
fn read_only_mode_closes_the_project() {
    at_each_level(|_| {
        closed("--mode read-only", "touch probe", Refused::ReadOnly);
    });
}

#[test]
fn read_only_mode_leaves_named_folders_and_tmp_writable() {
    at_each_level(|_| {
        sh("mkdir out").ok();
        run("--mode read-only --write out", "touch out/file; mktemp").ok();
    });
}

#[test]
fn full_access_mode_opens_the_home() {
    with_namespaces(|_| {
        run("--mode full-access", "touch ~/probe").ok();
    });
}

#[test]
fn temporary_files_end_with_the_run() {
    at_each_level(|_| {
        let made = run("", "mktemp").ok().out;
        assert!(!exists(made.trim()));
    });
}

#[test]
fn tmp_and_shared_memory_are_private() {
    with_namespaces(|_| {
        run("", "touch /tmp/left-over /dev/shm/left-over").ok();
        let listing = run("", "ls -A /tmp /dev/shm").ok();
        listing.never_says("left-over");
    });
}

#[test]
fn a_device_is_absent_until_it_is_named() {
    with_namespaces(|_| {
        closed("", "ls /dev/kmsg", Refused::NotFound);
        run("", "ls /dev/fuse").says(2, &["No such file"]);
        run("--device /dev/kmsg", "test -c /dev/kmsg").ok();
    });
}

#[test]
fn the_more_specific_path_wins() {
    at_each_level(|_| {
        write("../notes/a", "text");
        write("../notes/open/b", "text");
        let flags = "--deny-read ../notes --read ../notes/open";
        run(flags, "grep text ../notes/open/b").ok();
        closed(flags, "grep text ../notes/a", Refused::NotFound);
    });
}

#[test]
fn deny_wins_a_tie() {
    at_each_level(|_| {
        write("/srv/home/notes/a", "text");
        let flags = "--deny-read ~/notes --read ~/notes";
        closed(flags, "grep text ~/notes/a", Refused::NotFound);
    });
}

#[test]
fn a_glob_hides_files_at_any_depth() {
    with_namespaces(|_| {
        write("deep/er/.env", "text");
        let flags = "--deny-read **/.env";
        closed(flags, "grep text deep/er/.env", Refused::Hidden);
    });
}

#[test]
fn the_folder_above_a_protected_file_cannot_be_moved() {
    with_namespaces(|_| {
        write("deep/er/.env", "text");
        let flags = "--deny-write deep/er/.env";
        closed(flags, "mv deep/er deep/moved", Refused::Busy);
    });
}

#[test]
fn denying_the_root_leaves_only_the_project_and_what_is_named() {
    at_each_level(|_| {
        write("notes/a", "text");
        let flags = "--deny-read / --read /usr --read /etc";
        run(flags, "ls notes/a").ok();
        write("/srv/other", "text");
        closed(flags, "cat /srv/other", Refused::NotFound);
    });
}

#[test]
fn a_project_under_tmp_is_writable_and_its_neighbours_are_hidden() {
    at_each_level(|_| {
        let project = tempfile::tempdir_in("/tmp").unwrap();
        let neighbour = tempfile::NamedTempFile::new_in("/tmp").unwrap();
        std::env::set_current_dir(&project).unwrap();

        run("", "touch made").ok();
        assert!(exists("made"));

        let script = format!("cat {}", neighbour.path().display());
        closed("", &script, Refused::NotFound);
    });
}
