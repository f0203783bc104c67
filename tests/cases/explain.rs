//! `--explain` names each refusal with a flag, and each flag is tried here.

use std::os::unix::net::UnixListener;

use serde_json::{Value, json};

use super::managed::install;
use super::network::fetch_directly;
use super::sockets::{OLD_LANDLOCK, python};
use crate::lab::terminal::{PROMPT, Terminal};
use crate::lab::*;

const REPORT: &str = "/srv/reports/run.json";
const NOTHING: &str = "no file, socket, localhost port or variable was kept";
const SUGGESTION: &str = "to see what was refused";

/// Runs `script` after the shell text `before`. A shell reads the `flags`, as it would a user's.
fn run_typed(before: &str, flags: &str, script: &str) -> Ran {
    write("/srv/script", script);
    sh(&format!(
        "{before} outgate run {flags} -- sh -e /srv/script"
    ))
}

/// The run, and the `refused` of its report.
fn explained(before: &str, flags: &str, script: &str) -> (Ran, Vec<Value>) {
    write(REPORT, "");
    let flags = format!("--explain --report {REPORT} {flags}");
    let ran = run_typed(before, &flags, script);
    let report: Value = serde_json::from_str(&read(REPORT)).unwrap();
    println!("{}", ran.err);
    assert_eq!(report["refused_incomplete"], Value::Null);
    (ran, report["refused"].as_array().unwrap().clone())
}

/// Asserts that `script` fails, that `fix` is the only suggestion, and that it works.
#[track_caller]
fn is_opened_by(before: &str, script: &str, fix: &str) -> Ran {
    let (ran, refused) = explained(before, "", script);
    assert_ne!(ran.code, 0, "it was not refused: {script}");
    let fixes: Vec<_> = refused.iter().map(|refusal| &refusal["fix"]).collect();
    assert_eq!(fixes, [fix]);
    assert_contains(&ran.err, &format!("  {fix}\n"));
    explained(before, fix, script).0.says(0, &[NOTHING]);
    ran
}

/// Asserts that `script` has one refusal, with no flag and with these `words`.
#[track_caller]
fn has_no_flag(flags: &str, script: &str, words: &str) {
    let (ran, refused) = explained("", flags, script);
    assert_eq!(refused.len(), 1, "{refused:?}");
    assert_eq!(refused[0]["fix"], Value::Null);
    assert_contains(&ran.err, words);
}

#[test]
fn a_write_gets_the_file_or_else_the_folder_that_exists() {
    at_each_level(|_| {
        write("/srv/data/old", "");
        write("/srv/home/.tool/it's $here/old", "");
        is_opened_by("", "echo >>/srv/data/old", "--write /srv/data/old");
        is_opened_by("", "mkdir -p /srv/data/a/b", "--write /srv/data");
        is_opened_by("", "cd /srv/data; mv old new", "--write /srv/data");
        is_opened_by("", "rm ../data/new", "--write /srv/data");
        let script = r"echo >~/.tool/it\'s\ \$here/new";
        is_opened_by("", script, r#"--write "/srv/home/.tool/it's "'$here'"#);
    });
}

#[test]
fn a_write_through_a_link_gets_the_place_that_it_leads_to() {
    at_each_level(|_| {
        write("/srv/data/file", "");
        sh("ln -s /srv/data link").ok();
        is_opened_by("", "echo >link/file", "--write /srv/data/file");
    });
}

#[test]
fn a_flag_as_wide_as_the_home_says_so() {
    with_namespaces(|_| {
        let ran = is_opened_by("", "touch ~/made", "--write /srv/home");
        assert_contains(&ran.err, "your whole home");
    });
}

#[test]
fn without_mounts_a_folder_that_holds_a_secret_gets_no_flag() {
    without_namespaces(|_| {
        has_no_flag("", "touch ~/made", "make the path first");
        run("--write ~", "true").says(125, &["cannot hide"]);
        write("/srv/home/made", "");
        run("--write ~/made", "touch ~/made").ok();
    });
}

#[test]
fn a_hidden_file_gets_its_flag_and_is_called_a_credential_store() {
    at_each_level(|_| {
        write("/srv/home/.ssh/id", "key");
        write("/srv/home/.pgpass", "key");
        for (script, fix) in [
            ("grep -q key ~/.ssh/id", "--read /srv/home/.ssh/id"),
            ("grep -q key /srv/home/.ssh/id", "--read /srv/home/.ssh/id"),
            ("test -f ~/.ssh/id", "--read /srv/home/.ssh/id"),
            ("grep -q key ~/.pgpass", "--read /srv/home/.pgpass"),
        ] {
            assert_contains(&is_opened_by("", script, fix).err, "credential store");
        }
    });
}

#[test]
fn a_link_in_a_hidden_folder_takes_that_folder_too() {
    at_each_level(|_| {
        write("/srv/home/dotfiles/id", "key");
        sh("mkdir ~/.ssh; ln -s ../dotfiles/id ~/.ssh/id").ok();
        let fix = if Level::current().has_namespaces() {
            "--read /srv/home/.ssh --read /srv/home/dotfiles/id"
        } else {
            // The mirror has the link already.
            "--read /srv/home/dotfiles/id"
        };
        is_opened_by("", "grep -q key ~/.ssh/id", fix);
    });
}

#[test]
fn a_redacted_file_is_named_only_if_it_lost_something() {
    at_each_level(|_| {
        write("/srv/home/.npmrc", "//pkg.example.com/:_authToken=dummy\n");
        let script = "cat ~/.gitconfig; grep -q dummy ~/.npmrc";
        let ran = is_opened_by("", script, "--read /srv/home/.npmrc");
        assert_contains(&ran.err, "holds credentials");
    });
}

#[test]
fn the_machines_temporary_file_is_named_unless_the_command_makes_its_own() {
    with_namespaces(|_| {
        let before = "XDG_RUNTIME_DIR=/srv/runtime";
        write("/srv/runtime/given/file", "");
        is_opened_by(
            before,
            "cat /srv/runtime/given/file",
            "--read /srv/runtime/given/file",
        );
        is_opened_by(
            before,
            "echo >/srv/runtime/given/new",
            "--write /srv/runtime/given",
        );
        let script = "test -d /srv/runtime/given || mkdir /srv/runtime/given";
        explained(before, "", script).0.says(0, &[NOTHING]);
    });
}

#[test]
fn a_device_gets_its_flag() {
    at_each_level(|_| {
        is_opened_by("", "true </dev/fuse", "--device /dev/fuse");
    });
}

#[test]
fn the_machines_socket_gets_its_flag_and_an_engines_is_named() {
    at_each_level(|_| {
        let _daemon = UnixListener::bind("/srv/docker.sock").unwrap();
        let script = python("socket(AF_UNIX).connect('/srv/docker.sock')");
        for before in [
            String::new(),
            format!("OUTGATE_LANDLOCK_ABI={OLD_LANDLOCK}"),
        ] {
            let ran = is_opened_by(&before, &script, "--socket /srv/docker.sock");
            assert_contains(&ran.err, "container engine");
        }
    });
}

#[test]
fn the_machines_abstract_socket_has_no_flag() {
    at_each_level(|_| {
        use std::os::linux::net::SocketAddrExt;
        let address = std::os::unix::net::SocketAddr::from_abstract_name("daemon").unwrap();
        let _daemon = UnixListener::bind_addr(&address).unwrap();
        has_no_flag(
            "",
            &python("socket(AF_UNIX).connect('\\0daemon')"),
            "@daemon",
        );
    });
}

#[test]
fn the_machines_port_gets_its_flag_unless_a_rule_denies_it() {
    at_each_level(|_| {
        let script = fetch_directly("localhost:8080");
        is_opened_by("", &script, "--allow localhost:8080");
        has_no_flag("--deny localhost", &script, "denied by the rule at --deny");
    });
}

#[test]
fn a_server_inside_is_named_with_a_port_that_is_free() {
    with_namespaces(|_| {
        for (port, fix) in [(5173, "--publish 5173"), (8080, "--publish 8081:8080")] {
            let address = format!("('127.0.0.1', {port})");
            let script = python(&format!(
                "s = create_server({address}); create_connection({address})"
            ));
            let (_, refused) = explained("", "", &script);
            assert_eq!(refused.len(), 1, "{refused:?}");
            assert_eq!(refused[0]["fix"], fix);
            explained("", fix, &script).0.says(0, &[NOTHING]);
        }
    });
}

#[test]
fn a_dropped_variable_is_named_without_its_value() {
    at_each_level(|_| {
        let script = r#"test -n "$DEPLOY_TOKEN""#;
        let ran = is_opened_by("DEPLOY_TOKEN=hunter2", script, "--env DEPLOY_TOKEN");
        assert_contains(&ran.err, "looks like a secret");
        ran.never_says("hunter2");

        let _agent = UnixListener::bind("/srv/agent").unwrap();
        let script = python("socket(AF_UNIX).connect(os.environ['SSH_AUTH_SOCK'])");
        let fix = r#"--env SSH_AUTH_SOCK --socket "$SSH_AUTH_SOCK""#;
        is_opened_by("export SSH_AUTH_SOCK=/srv/agent;", &script, fix);
    });
}

#[test]
fn a_variable_that_the_policy_excludes_has_no_flag() {
    test(|_| {
        write(
            "/srv/policy",
            "[environment]\nexclude = ['ONE']\ninclude_only = ['*[!O]']",
        );
        let (_, refused) = explained("ONE=1 TWO=2", "--config /srv/policy", "true");
        let fixes: Vec<_> = refused.iter().map(|refusal| &refusal["fix"]).collect();
        assert_eq!(fixes, [&Value::Null, &json!("--env TWO")]);
        let flags = "--config /srv/policy --env ONE --env TWO";
        run_typed("ONE=1 TWO=2", flags, "echo =$ONE$TWO=").says(0, &["=2="]);
    });
}

#[test]
fn bad_arguments_and_fifos_hold_nothing_up() {
    at_each_level(|_| {
        sh("mkdir /srv/data; mkfifo /srv/data/fifo; ln -s loop loop").ok();
        let script = python(
            "import ctypes, errno
libc = ctypes.CDLL(None, use_errno=True)
def error(path, flags):
    assert libc.open(path, flags) == -1
    return errno.errorcode[ctypes.get_errno()]
print(error(ctypes.c_void_p(8), 0), error(b'a/' * 5000, 0), error(b'loop', 0), error(b'', 0))
error(b'/srv/data/fifo', os.O_WRONLY | os.O_NONBLOCK)",
        );
        let (ran, _) = explained("", "", &script);
        ran.says(0, &["EFAULT ENAMETOOLONG ELOOP ENOENT"]);
    });
}

#[test]
fn an_agents_own_state_is_no_refusal() {
    at_each_level(|_| {
        write("/srv/home/.codex/config.toml", "");
        write("/srv/home/.codex/auth.json", "{}");
        let script = "mkdir -p ~/.codex/sessions; echo >~/.codex/sessions/a
            echo {} >~/.codex/auth.json; cat ~/.codex/auth.json ~/.codex/config.toml";
        explained("", "--profile codex", script)
            .0
            .says(0, &[NOTHING]);
    });
}

#[test]
fn a_commit_takes_the_repositorys_flag() {
    with_namespaces(|_| {
        let commit = "git commit -q --allow-empty -m one";
        sh("git init -q; mkdir src").ok();
        is_opened_by("", commit, "--write .git");
        is_opened_by("cd src;", commit, "--write ../.git");
        sh("git worktree add -q /srv/linked; mkdir /srv/linked/src").ok();
        is_opened_by("cd /srv/linked;", commit, "--write .git");
        is_opened_by(
            "cd /srv/linked/src;",
            commit,
            "--project .. --write ../.git",
        );
    });
}

#[test]
fn gits_config_has_no_flag() {
    at_each_level(|_| {
        sh("git init -q").ok();
        let script = "git config core.hooksPath .husky/_";
        for flags in ["", "--write .git"] {
            has_no_flag(flags, script, "git could not write its config");
            assert_lacks(&read(".git/config"), "husky");
        }
    });
}

#[test]
fn a_write_just_above_the_current_folder_wants_another_project() {
    at_each_level(|_| {
        write("src/main.rs", "");
        is_opened_by("cd src;", "mkdir ../target", "--project ..");
    });
}

#[test]
fn a_path_that_was_closed_on_purpose_gets_its_rule_and_no_flag() {
    at_each_level(|_| {
        write("/srv/notes/a", "");
        write("/srv/home/.config/outgate/policy.toml", "");
        has_no_flag(
            "--deny-read /srv/notes",
            "cat /srv/notes/a",
            "your own rule (--deny-read",
        );
        has_no_flag(
            "--deny-write /srv/notes",
            "rm /srv/notes/a",
            "your own rule (--deny-write",
        );
        has_no_flag(
            "",
            "echo >~/.config/outgate/policy.toml",
            "outgate relies on it",
        );
    });
}

#[test]
fn no_flag_is_suggested_that_the_administrator_forbids() {
    at_each_level(|_| {
        write("/srv/vault/a", "");
        write("/srv/data/a", "");
        install(
            "[filesystem]\ndeny_read = ['/srv/vault']\n\
             [limits]\nonly_managed_paths = true\nonly_managed_allows = true",
        );
        has_no_flag("", "cat /srv/vault/a", "the administrator's rule");
        has_no_flag("", "rm /srv/data/a", "the administrator lets no flag");
        has_no_flag(
            "",
            &fetch_directly("127.0.0.1"),
            "the administrator lets no flag",
        );
    });
}

#[test]
fn what_would_have_failed_anyway_or_does_no_harm_is_left_out() {
    at_each_level(|_| {
        write("/srv/home/.ssh/id", "key");
        write("/srv/data/locked", "");
        write("/srv/data/module.py", "");
        sh("chmod 444 /srv/data/locked").ok();
        drop(UnixListener::bind("/srv/stale.sock").unwrap());
        let sockets = python(
            "import sys; sys.path.append('/srv/data'); import module
own = socket(AF_UNIX); own.bind('own.sock'); own.listen(); socket(AF_UNIX).connect('own.sock')
socket(AF_UNIX).connect_ex('/srv/stale.sock'); socket().connect_ex(('127.0.0.1', 5999))",
        );
        let script = format!(
            "set +e; cat ~/.ssh/absent /dev/absent; touch /srv/absent/a; echo >/srv/data/locked
            mkdir /srv/data; rm -f /srv/data/absent; ls -a ~ /dev; echo >/dev/stderr; mktemp
            mkdir -p ~/.cache/a; touch made ~/.cache/a/b\n{sockets}"
        );
        explained("", "", &script).0.says(0, &[NOTHING]);
    });
}

#[test]
fn a_thousand_refusals_under_one_folder_are_one_line() {
    at_each_level(|_| {
        for number in 0..1000 {
            write(format!("/srv/data/{}/{number}", number % 10), "");
        }
        let script = "echo | tee /srv/data/*/* 2>/dev/null";
        let ran = is_opened_by("", script, "--write /srv/data");
        assert_contains(&ran.err, "/srv/data/0/0 and 999 more");
    });
}

#[test]
fn a_name_cannot_act_on_the_terminal() {
    at_each_level(|_| {
        write("/srv/data/a\x1b[2J\nb", "");
        let script = "echo | tee /srv/data/* 2>/dev/null";
        has_no_flag("", script, r"/srv/data/a\u{1b}[2J\nb");
    });
}

#[test]
fn watching_opens_nothing() {
    at_each_level(|_| {
        write("/srv/home/.ssh/id", "dummy-key");
        let _daemon = UnixListener::bind("/srv/daemon.sock").unwrap();
        let connect = python("socket(AF_UNIX).connect('/srv/daemon.sock')");
        closed("--explain", &connect, Refused::PermissionDenied);
        closed(
            "--explain",
            &fetch_directly("localhost"),
            Refused::NoConnection,
        );
        run("--explain", "cat /srv/home/.ssh/id").never_says("dummy-key");
        run("--explain", "touch /srv/made").says(1, &[]);
        assert!(!exists("/srv/made"));
    });
}

#[test]
fn under_landlock_9_the_command_still_connects_by_itself() {
    test(|_| {
        let script = python(
            "server = socket(AF_UNIX); server.bind('\\0own'); server.listen()
client = socket(AF_UNIX); client.connect('\\0own')
assert server.accept()[0].getsockopt(SOL_SOCKET, SO_PEERCRED) == os.getpid()",
        );
        run("--explain", &script).ok();
        with_landlock(OLD_LANDLOCK, || {
            run("--explain", &script).says(1, &["AssertionError"]);
        });
    });
}

#[test]
fn a_nested_run_says_that_it_cannot_watch() {
    test(|_| {
        let ran = run("", "MY_TOKEN=dummy outgate run --explain -- touch made");
        ran.says(0, &["cannot be watched here", "--env MY_TOKEN"]);
    });
}

#[test]
fn the_report_holds_the_refusals_only_when_they_were_asked_for() {
    test(|_| {
        write("/srv/home/.ssh/id", "key");
        let (_, refused) = explained("", "", "cat ~/.ssh/id");
        let expected = json!({
            "kind": "read", "subject": "/srv/home/.ssh/id", "count": 1, "message": "hidden",
            "fix": "--read /srv/home/.ssh/id", "warning": "it is a credential store",
        });
        assert_eq!(refused, [expected]);
        let row = "| read `/srv/home/.ssh/id` | 1 | hidden; **it is a credential store** | `--read";
        sh(&format!("outgate report {REPORT}")).says(0, &[row]);

        run(&format!("--report {REPORT}"), "cat ~/.ssh/id").never_says("--read");
        assert_contains(&read(REPORT), r#""refused": []"#);
    });
}

#[test]
fn a_plain_failure_on_a_terminal_suggests_explain() {
    test(|_| {
        let terminal = Terminal::open();
        terminal
            .enter("outgate run -- false")
            .expect("again with --explain");
        terminal.expect(PROMPT);
        for rest in [
            "-- true",
            "--quiet -- false",
            "--explain -- false",
            "-- no-such-program",
            "-- sh -c 'kill $$'",
            "-- curl -sf example.org",
        ] {
            // `script` gives the run a terminal, and copies what it shows.
            write("/srv/line", format!("outgate run {rest}"));
            sh("script -qc 'sh /srv/line' /dev/null").never_says(SUGGESTION);
        }
        sh("script -qc 'outgate run -- false' /dev/null").says(0, &[SUGGESTION]);
        run("", "false").never_says(SUGGESTION);
    });
}

#[test]
fn a_shim_suggests_a_variable_that_works() {
    test(|_| {
        write("/srv/data/a", "");
        sh("outgate shim add touch").ok();
        let line = "$(outgate shim path)/touch /srv/data/a";
        let terminal = Terminal::open();
        terminal.enter(line).expect("again with OUTGATE_EXPLAIN=1");
        sh(&format!("OUTGATE_EXPLAIN=1 {line}")).says(1, &["--write /srv/data/a"]);
    });
}

#[test]
fn an_install_that_left_huskys_hooks_out_says_so() {
    at_each_level(|_| {
        let hint = "run `npx husky` outside the sandbox";
        let prepare = "#!/bin/sh\ngit config core.hooksPath .husky/_ 2>/dev/null; exit 0\n";
        write_program("/srv/tools/npm", prepare);
        let npm = |words: &str| sh(&format!("outgate run -- /srv/tools/npm {words}")).ok();
        sh("git init -q").ok();
        npm("install").never_says(hint);
        write(".husky/pre-commit", "");
        npm("install").says(0, &[hint]);
        npm("test").never_says(hint);
        sh("/srv/tools/npm install").ok();
        npm("install").never_says(hint);
    });
}

#[test]
fn an_install_says_nothing_of_hooks_that_no_install_sets_up() {
    test(|_| {
        write_program("/srv/tools/pip", "#!/bin/sh\n");
        sh("git init -q && touch .pre-commit-config.yaml").ok();
        let install = || sh("outgate run -- /srv/tools/pip install x").ok();
        install().never_says("hooks");
        write("lefthook.yml", "");
        install().says(0, &["lefthook's hooks"]);
    });
}

#[test]
fn an_install_that_failed_says_nothing_of_husky() {
    test(|_| {
        write_program("/srv/tools/npm", "#!/bin/sh\nexit $2\n");
        sh("git init -q && mkdir .husky").ok();
        sh("outgate run -- /srv/tools/npm install 0").says(0, &["husky"]);
        sh("outgate run -- /srv/tools/npm install 1").never_says("husky");
    });
}
