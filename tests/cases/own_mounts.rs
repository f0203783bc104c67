//! At the level `namespaces` the command can make mounts of its own, and they open nothing.

use std::os::unix::net::UnixListener;
use std::process::Command;

use super::sockets::python;
use crate::lab::*;

const ROOT_USER: u32 = 0;
const ORDINARY_USER: u32 = 1000;
/// The sandbox takes other paths for root, so the tests play both, whoever runs them.
const BOTH_USERS: [u32; 2] = [ROOT_USER, ORDINARY_USER];

const SECRET: &str = "/srv/home/.netrc";
const NOT_PERMITTED: &str = "Operation not permitted";
/// The kernel's answer to a call that would separate a locked mount from what it covers.
const LOCKED: &str = "Invalid argument";
const BUSY: &str = "Device or resource busy";

fn test_without_landlock(body: impl FnOnce()) {
    at_levels(&[Level::Namespaces], |_| {
        let calls = include_str!("../programs/own_mounts.py");
        write("/srv/lib/own_mounts.py", calls);
        body();
    });
}

/// Runs `script` as `user`, with no sandbox.
fn sh_as(user: u32, script: &str) -> Ran {
    Ran::of(as_user(user).args(["sh", "-c", script]))
}

fn run_as(user: u32, flags: &str, script: &str) -> Ran {
    let mut command = as_user(user);
    command.arg(binary()).arg("run");
    command.args(flags.split_whitespace());
    Ran::of(command.args(["--", "sh", "-c", script]))
}

fn as_user(user: u32) -> Command {
    let mut command = Command::new("unshare");
    command.arg(format!("--map-user={user}"));
    command.arg(format!("--map-group={user}"));
    command
}

/// A script that runs Python's `code` with the mount calls, and with no new namespace.
fn with_calls(code: &str) -> String {
    let import = "import sys; sys.path.append('/srv/lib'); from own_mounts import *";
    python(&format!("{import}\n{code}"))
}

/// The same in user and mount namespaces of its own.
fn in_own_namespace(code: &str) -> String {
    with_calls(&format!("unshare(NEW_USER | NEW_MOUNTS)\n{code}"))
}

/// Asserts that `code` fails with `error` in a namespace of the command's own.
#[track_caller]
fn assert_refused(flags: &str, code: &str, error: &str) {
    let script = in_own_namespace(&format!("print('has a namespace')\n{code}"));
    for user in BOTH_USERS {
        run_as(user, flags, &script).says(1, &["has a namespace", error]);
    }
}

/// The control: `code` works against a read-only mount that is not locked.
#[track_caller]
fn assert_beats_a_plain_mount(source: &str, target: &str, code: &str) -> Ran {
    let script = with_calls(&format!(
        "unshare(NEW_MOUNTS)
mount('{source}', '{target}', BIND)
mount('', '{target}', REMOUNT | BIND | READ_ONLY)
{code}"
    ));
    sh(&script).ok()
}

/// Asserts that `code`, which prints the file `secret`, can get past a plain mask but not outgate's.
#[track_caller]
fn assert_stays_covered(flags: &str, secret: &str, code: &str, error: &str) {
    write(secret, "hunter2");
    assert_refused(flags, code, error);
    write("/srv/mask", "");
    assert_beats_a_plain_mount("/srv/mask", secret, code).says(0, &["hunter2"]);
}

#[test]
fn a_protected_path_cannot_be_unmounted() {
    test_without_landlock(|| {
        sh("git init -q").ok();
        let code = "unmount('.git'); open('.git/planted', 'w')";
        assert_refused("", code, LOCKED);
        assert_beats_a_plain_mount(".git", ".git", code);
    });
}

#[test]
fn a_protected_path_cannot_be_remounted_writable() {
    test_without_landlock(|| {
        sh("git init -q").ok();
        let code = "make_writable('.git'); open('.git/planted', 'w')";
        assert_refused("", code, NOT_PERMITTED);
        assert_beats_a_plain_mount(".git", ".git", code);
    });
}

#[test]
fn the_rest_of_the_machine_cannot_be_remounted_writable() {
    test_without_landlock(|| {
        let folder = "/srv/home/notes";
        write(format!("{folder}/a"), "");
        let code = format!("make_writable('{folder}'); open('{folder}/a', 'w')");
        assert_refused("", &code, NOT_PERMITTED);
        assert_beats_a_plain_mount(folder, folder, &code);
    });
}

#[test]
fn the_project_cannot_be_mounted_again_without_its_protected_paths() {
    test_without_landlock(|| {
        sh("git init -q; mkdir copy").ok();
        let code = "mount('.', 'copy', BIND); open('copy/.git/planted', 'w')";
        assert_refused("", code, LOCKED);
        assert_beats_a_plain_mount(".git", ".git", code);
    });
}

#[test]
fn a_protected_path_cannot_be_renamed_after_pivot_root() {
    test_without_landlock(|| {
        sh("git init -q").ok();
        let code = "
project = os.open('.', os.O_PATH)
drop_every_mount(); print('dropped')
os.rename('.git', 'moved', src_dir_fd=project, dst_dir_fd=project)";
        for user in BOTH_USERS {
            run_as(user, "", &in_own_namespace(code)).says(1, &["dropped", BUSY]);
        }
        // Even a locked mount gives way, if it is the only one on the path.
        let locked = format!("unshare(NEW_USER | NEW_MOUNTS)\n{code}");
        let map_user = "unshare --map-current-user --keep-caps --mount";
        write("/srv/control", with_calls(&locked));
        let control = "mount --bind -o ro .git .git; sh /srv/control";
        sh(&format!("{map_user} sh -c '{control}'")).ok();
        assert!(exists("moved"));
    });
}

#[test]
fn a_secret_in_the_project_cannot_be_renamed_after_pivot_root() {
    test_without_landlock(|| {
        let code = "
project = os.open('.', os.O_PATH)
drop_every_mount()
os.rename('.env', 'moved', src_dir_fd=project, dst_dir_fd=project)
print(os.read(os.open('moved', os.O_RDONLY, dir_fd=project), 99))";
        assert_stays_covered("--deny-read .env", ".env", code, BUSY);
    });
}

#[test]
fn a_mount_namespace_that_is_no_copy_is_refused() {
    test_without_landlock(|| {
        // A kernel that lacks a flag says EINVAL, and one that has it fails on the descriptor.
        for call in [
            "libc.unshare(0x100000)",
            "libc.syscall(428, -1, b'x', 2)",
            "libc.syscall(467, -1, b'x', 2, 0, 0)",
            "libc.syscall(432, -1, 2, 0)",
        ] {
            let code = format!("check({call})");
            assert_refused("", &code, NOT_PERMITTED);
            sh(&in_own_namespace(&code)).never_says(NOT_PERMITTED);
        }
    });
}

#[test]
fn a_secrets_mask_cannot_be_unmounted() {
    test_without_landlock(|| {
        let code = format!("unmount('{SECRET}'); print(open('{SECRET}').read())");
        assert_stays_covered("--deny-read ~/.netrc", SECRET, &code, LOCKED);
    });
}

#[test]
fn a_secrets_mask_cannot_be_moved() {
    test_without_landlock(|| {
        write("spot", "");
        let code = "mount('.env', 'spot', MOVE); print(open('.env').read())";
        assert_stays_covered("--deny-read .env", ".env", code, LOCKED);
    });
}

#[test]
fn an_overlay_cannot_look_under_a_secrets_mask() {
    test_without_landlock(|| {
        sh("mkdir empty merged").ok();
        let code = "
mount('overlay', 'merged', 0, 'overlay', 'lowerdir=app:empty')
print(open('merged/.env').read())";
        assert_stays_covered("--deny-read app/.env", "app/.env", code, LOCKED);
    });
}

#[test]
fn a_file_given_as_input_cannot_be_remounted_writable() {
    test_without_landlock(|| {
        let notes = "/srv/home/notes";
        write(notes, "text");
        let code = "make_writable('/proc/self/fd/3'); open('/proc/self/fd/3', 'w')";
        write("script", format!("exec 3<&0\n{}", in_own_namespace(code)));
        sh(&format!("outgate run -- sh script <{notes}")).says(1, &["make_writable", "Error"]);
        assert_eq!(read(notes), "text");

        let code = format!("os.dup2(os.open('{notes}', os.O_RDONLY), 3); {code}");
        assert_beats_a_plain_mount(notes, notes, &code);
        assert_eq!(read(notes), "");
    });
}

#[test]
fn root_cannot_mount_a_writable_proc() {
    test_without_landlock(|| {
        // Only a process in the new PID namespace can mount its /proc.
        let script = in_own_namespace(
            "
unshare(0x20000000)
if os.fork(): exit(os.waitstatus_to_exitcode(os.wait()[1]))
mount('proc', '/tmp', NO_SUID | NO_DEVICES | 8, 'proc')",
        );
        run_as(ROOT_USER, "", &script).says(1, &[NOT_PERMITTED]);
        sh_as(ROOT_USER, &script).ok();
    });
}

#[test]
fn the_machines_socket_is_closed_wherever_it_is_mounted() {
    test_without_landlock(|| {
        let _daemon = UnixListener::bind("daemon.sock").unwrap();
        write("spot", "");
        let code = "mount('daemon.sock', 'spot', BIND); socket(AF_UNIX).connect('spot')";
        assert_refused("", code, "Permission denied");
        sh(&in_own_namespace(code)).ok();
    });
}

#[test]
fn the_machines_socket_is_closed_when_it_is_mounted_over_the_commands_own() {
    test_without_landlock(|| {
        let _daemon = UnixListener::bind("daemon.sock").unwrap();
        let script = with_calls(
            "
if os.path.exists('own.sock'): os.remove('own.sock')
server = socket(AF_UNIX); server.bind('own.sock'); server.listen()
unshare(NEW_USER | NEW_MOUNTS)
socket(AF_UNIX).connect('own.sock'); print('own reached')
mount('daemon.sock', 'own.sock', BIND); server.listen()
socket(AF_UNIX).connect('own.sock')",
        );
        for user in BOTH_USERS {
            run_as(user, "", &script).says(1, &["own reached", "Permission denied"]);
        }
        sh(&script).ok();
    });
}

#[test]
fn a_link_does_not_lead_to_a_socket_that_an_inner_sandbox_hides() {
    test_without_landlock(|| {
        sh("mkdir run; ln -s /srv/project/run/own.sock link").ok();
        let script = with_calls(
            "
server = socket(AF_UNIX); server.bind('run/own.sock'); server.listen()
unshare(NEW_USER | NEW_MOUNTS)
socket(AF_UNIX).connect('link'); print('reached while shown')
mount('empty', 'run', 0, 'tmpfs')
socket(AF_UNIX).connect('link')",
        );
        run("", &script).says(1, &["reached while shown", "FileNotFoundError"]);
    });
}

/// Opening a FIFO for both reading and writing never waits.
fn open_fifo(path: &str) -> String {
    python(&format!("os.open('{path}', os.O_RDWR)"))
}

#[test]
fn a_fifo_in_a_rebuilt_folder_is_absent() {
    test_without_landlock(|| {
        sh("mkfifo ~/control").ok();
        closed("", &open_fifo("/srv/home/control"), Refused::NotFound);
    });
}

#[test]
fn for_root_a_fifo_under_run_is_covered() {
    test_without_landlock(|| {
        sh("mount -t tmpfs mock /run && mkdir -p /run/a/b && mkfifo /run/a/b/control").ok();
        let script = open_fifo("/run/a/b/control");
        run_as(ROOT_USER, "", &script).says(1, &["Read-only file system"]);
        sh_as(ROOT_USER, &script).ok();
    });
}

/// Puts folders that belong to the user in the place of this process's cgroups.
fn mock_the_users_own_cgroups() {
    sh("mount -t tmpfs -o mode=755 mock /sys/fs/cgroup").ok();
    for line in read("/proc/self/cgroup").lines() {
        let [_, controllers, path] = line.splitn(3, ':').collect::<Vec<_>>()[..] else {
            panic!("{line}");
        };
        let hierarchy = match controllers {
            "" => "unified",
            _ => controllers.trim_start_matches("name="),
        };
        write(
            format!("/sys/fs/cgroup/{hierarchy}/{path}/cgroup.procs"),
            "",
        );
    }
}

#[test]
fn the_owner_of_a_cgroup_gets_no_namespace_to_mount_it_in() {
    test_without_landlock(|| {
        mock_the_users_own_cgroups();
        let code = "unshare(NEW_CGROUPS)";
        assert_refused("", code, "No space left on device");
        sh(&in_own_namespace(code)).ok();
    });
}

#[test]
fn the_limit_on_cgroup_namespaces_cannot_be_raised() {
    test_without_landlock(|| {
        mock_the_users_own_cgroups();
        let raise = "echo 9 >/proc/sys/user/max_cgroup_namespaces";
        run_as(ORDINARY_USER, "", raise).says(2, &["Permission denied"]);
        // A further namespace has a limit of its own, and the sandbox's still holds.
        let script = format!("unshare -r sh -c '{raise} && echo raised && unshare --cgroup true'");
        run_as(ORDINARY_USER, "", &script).says(1, &["raised", "No space left on device"]);
        sh_as(ORDINARY_USER, &script).ok();
    });
}

#[test]
fn an_ordinary_user_can_mount_in_an_inner_sandbox() {
    test_without_landlock(|| {
        write("folder/outer", "");
        let script = "unshare -rm sh -c \
            'mount -t tmpfs inner folder && touch folder/inner && ls folder' && ls folder";
        assert_eq!(run_as(ORDINARY_USER, "", script).ok().out, "inner\nouter\n");
    });
}

#[test]
fn an_ordinary_users_nested_run_can_hide_a_path_in_the_project() {
    test_without_landlock(|| {
        write("notes", "text\n");
        let script = "outgate run --deny-read notes -- wc -c notes && wc -c notes";
        let ran = run_as(ORDINARY_USER, "", script).ok();
        assert_eq!(ran.out, "0 notes\n5 notes\n");
    });
}

#[test]
fn a_nested_run_cannot_reopen_what_the_outer_one_protects() {
    test_without_landlock(|| {
        write("folder/a", "");
        let script = "outgate run --write folder -- touch folder/planted";
        run_as(ORDINARY_USER, "--deny-write folder", script).says(1, &["Read-only file system"]);
        run_as(ORDINARY_USER, "", script).ok();
    });
}

#[test]
fn a_nested_run_takes_a_file_as_input() {
    test_without_landlock(|| {
        write("notes", "text");
        let script = "outgate run -- outgate run -- cat <notes";
        assert_eq!(sh_as(ORDINARY_USER, script).ok().out, "text");
    });
}
