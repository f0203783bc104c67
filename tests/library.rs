//! The crate's public interface, as another program uses it. No traffic leaves loopback.
//!
//! These tests have a `main` of their own, because a program with sessions must call
//! `enter_if_helper` first.
#![allow(clippy::unwrap_used)]

use std::io::{Read, Seek, Write};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Command;

use libtest_mimic::{Arguments, Trial};
use outgate::{Context, Report, Session, Settings, Sources, TamperingKind};
use rustix::process::{Resource, Rlimit, child_subreaper, getrlimit, setrlimit};
use tempfile::TempDir;

macro_rules! tests {
    ($($test:ident,)*) => {
        vec![$(Trial::test(stringify!($test), || {
            $test();
            Ok(())
        })),*]
    };
}

/// Makes this program run the script in this variable, in a session with the default streams.
const RUN_AS_EMBEDDER: &str = "RUN_AS_EMBEDDER";

fn main() {
    outgate::enter_if_helper();
    if let Ok(script) = std::env::var(RUN_AS_EMBEDDER) {
        let report = Workspace::new().session().run(["sh", "-c", &script]);
        std::process::exit(report.unwrap().status.into());
    }
    let tests = tests![
        the_report_gives_the_commands_status,
        the_report_says_what_was_blocked_and_how_to_allow_it,
        the_report_says_what_was_reached,
        the_report_names_a_protected_path_that_appeared,
        the_command_gets_the_contexts_project_and_variables,
        a_session_leaves_the_calling_process_as_it_was,
        sessions_run_side_by_side,
        loading_settings_starts_no_process,
        a_bad_rule_is_an_error_that_names_it,
        the_example_reports_the_blocked_host,
        the_report_says_what_was_allowed_but_unreachable,
        an_empty_command_is_an_error,
        a_missing_project_is_named,
        another_thread_can_end_the_command,
        a_stop_before_the_start_waits_for_the_command,
        a_session_can_be_run_from_async_code,
        the_command_reads_the_input_that_it_is_given,
        by_default_the_command_gets_no_descriptor_of_the_terminal,
    ];
    libtest_mimic::run(&Arguments::from_args(), tests).exit();
}

fn the_report_gives_the_commands_status() {
    let (report, _) = Workspace::new().run(&Sources::default(), "exit 7");
    assert_eq!(report.status, 7);
}

fn the_report_says_what_was_blocked_and_how_to_allow_it() {
    let script = "curl -s https://example.org https://example.org";
    let (report, _) = Workspace::new().run(&Sources::default(), script);
    let [group] = &report.blocked.groups[..] else {
        panic!("{report:?}");
    };
    assert_eq!(group.target(), "example.org:443");
    assert_eq!(group.count, 2);
    assert_eq!(group.code, "unlisted");
    assert_eq!(group.fix.as_deref(), Some("--allow example.org:443"));
}

fn the_report_says_what_was_reached() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let target = format!("localhost:{}", server.local_addr().unwrap().port());
    std::thread::spawn(move || {
        let (mut client, _) = server.accept().unwrap();
        assert!(client.read(&mut [0; 4096]).unwrap() > 0);
        client.write_all(b"HTTP/1.0 200 OK\r\n\r\nhello").unwrap();
    });
    let mut sources = Sources::default();
    sources.allow.push(target.clone());
    let (report, output) = Workspace::new().run(&sources, &format!("curl -s {target}"));
    assert_eq!(output, "hello");
    assert_eq!(report.reached.groups[0].target(), target);
    assert_eq!(report.blocked.count, 0);
}

fn the_report_names_a_protected_path_that_appeared() {
    let workspace = Workspace::new();
    let (report, _) = workspace.run(&Sources::default(), "mkdir .claude");
    assert_eq!(report.tampering[0].path, workspace.path("project/.claude"));
    assert_eq!(report.tampering[0].kind, TamperingKind::Appeared);
}

fn the_command_gets_the_contexts_project_and_variables() {
    let workspace = Workspace::new();
    let (_, output) = workspace.run(&Sources::default(), "pwd; echo $HOME $DEPLOY_TOKEN");
    let lines: Vec<_> = output.lines().map(PathBuf::from).collect();
    assert_eq!(lines, [workspace.path("project"), workspace.path("home")]);
}

fn a_session_leaves_the_calling_process_as_it_was() {
    let state = || {
        let status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
        let is_about_signals =
            |line: &&str| line.starts_with("SigBlk") || line.starts_with("SigIgn");
        let signals: String = status.lines().filter(is_about_signals).collect();
        (signals, getrlimit(Resource::Nofile), child_subreaper())
    };
    // A limit that is at its maximum already could not be seen to rise.
    let lowered = Rlimit {
        current: Some(1000),
        ..getrlimit(Resource::Nofile)
    };
    setrlimit(Resource::Nofile, lowered).unwrap();
    let before = state();
    let (report, _) = Workspace::new().run(&Sources::default(), "true");
    assert_eq!(report.status, 0);
    assert_eq!(state(), before);
}

fn sessions_run_side_by_side() {
    let workspace = Workspace::new();
    // Each command ends only once it has seen that the other is running.
    let meet = |own: &str, other: &str| {
        let script = format!(
            "touch {own}; timeout 30 sh -c 'until test -e {other}; do sleep 0.02; done' && curl -s {own}.example.org"
        );
        let (report, _) = workspace.run(&Sources::default(), &script);
        report
            .blocked
            .groups
            .iter()
            .map(|group| group.target())
            .collect::<Vec<_>>()
    };
    std::thread::scope(|scope| {
        let first = scope.spawn(|| meet("a", "b"));
        assert_eq!(meet("b", "a"), ["b.example.org:80"]);
        assert_eq!(first.join().unwrap(), ["a.example.org:80"]);
    });
}

fn loading_settings_starts_no_process() {
    let workspace = Workspace::new();
    let npm = workspace.path("home/bin/npm");
    std::fs::write(&npm, "#!/bin/sh\necho npm was started; exit 1\n").unwrap();
    assert!(
        Command::new("chmod")
            .arg("+x")
            .arg(npm)
            .status()
            .unwrap()
            .success()
    );
    let mut sources = Sources::default();
    sources.registry.push("npm".into());

    let settings = Settings::load(&sources, &workspace.context()).unwrap();
    // The control: a session does start it, and fails with it.
    let error = Session::new(settings, workspace.context())
        .run(["true"])
        .unwrap_err();
    assert!(error.to_string().contains("npm was started"), "{error}");
}

fn a_bad_rule_is_an_error_that_names_it() {
    let mut sources = Sources::default();
    sources.allow.push("https://example.com/".into());
    let error = Settings::load(&sources, &Workspace::new().context()).unwrap_err();
    assert!(error.to_string().contains("write `example.com`"), "{error}");
}

fn the_example_reports_the_blocked_host() {
    let workspace = Workspace::new();
    // Cargo builds the examples beside the folder of the test programs.
    let example = std::env::current_exe()
        .unwrap()
        .with_file_name("../examples/confine");
    let ran = Command::new(example)
        .current_dir(workspace.path("project"))
        .env_clear()
        .envs(workspace.variables())
        .output()
        .expect("`cargo test` or `cargo build --examples` builds the example");
    let output = String::from_utf8_lossy(&ran.stdout);
    assert!(
        output.contains("blocked tracker.example.org:443: not in the allowlist"),
        "{ran:?}"
    );
}

fn the_report_says_what_was_allowed_but_unreachable() {
    let closed_port = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    let mut sources = Sources::default();
    sources.allow.push(closed_port.to_string());
    let (report, _) = Workspace::new().run(&sources, &format!("curl -s {closed_port}"));
    assert_eq!(
        report.unreachable.groups[0].target(),
        closed_port.to_string()
    );
    assert_eq!(report.reached.count + report.blocked.count, 0);
}

fn an_empty_command_is_an_error() {
    let error = Workspace::new().session().run([""; 0]).unwrap_err();
    assert_eq!(error.to_string(), "there is no command to run");
}

fn a_missing_project_is_named() {
    let workspace = Workspace::new();
    let context = Context::new(workspace.path("absent"), workspace.variables());
    let settings = Settings::load(&Sources::default(), &workspace.context()).unwrap();
    let error = Session::new(settings, context).run(["true"]).unwrap_err();
    assert!(error.to_string().contains("/absent"), "{error}");
}

fn another_thread_can_end_the_command() {
    let workspace = Workspace::new();
    let (mut reader, writer) = std::io::pipe().unwrap();
    let session = workspace.session().output_to(writer);
    let stopper = session.stopper();
    std::thread::spawn(move || {
        reader.read_exact(&mut [0]).unwrap();
        stopper.terminate();
    });
    let script = "trap 'mkdir .claude; exit 7' TERM; sleep 60 & echo; wait";
    let report = session.run(["sh", "-c", script]).unwrap();
    assert_eq!(report.status, 7);
    assert_eq!(report.tampering.len(), 1);
}

fn a_stop_before_the_start_waits_for_the_command() {
    let workspace = Workspace::new();
    let session = workspace.session();
    session.stopper().kill();
    assert_eq!(session.run(["sleep", "60"]).unwrap().status, 137);
}

fn a_session_can_be_run_from_async_code() {
    let workspace = Workspace::new();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let report = runtime.block_on(async { workspace.session().run(["sh", "-c", "exit 7"]) });
    assert_eq!(report.unwrap().status, 7);
}

fn the_command_reads_the_input_that_it_is_given() {
    let workspace = Workspace::new();
    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(b"7\n").unwrap();
    let session = workspace.session().input_from(reader);
    let report = session.run(["sh", "-c", "read status; exit $status"]);
    assert_eq!(report.unwrap().status, 7);
}

fn by_default_the_command_gets_no_descriptor_of_the_terminal() {
    const COUNT: &str = "n=0; for d in 0 1 2; do test -t $d && n=$((n+1)); done; echo terminals $n";
    let on_a_terminal = |command: &str| {
        let mut script = Command::new("script");
        script.args(["-qc", command, "/dev/null"]);
        let ran = script.env(RUN_AS_EMBEDDER, COUNT).output().unwrap();
        String::from_utf8(ran.stdout).unwrap()
    };
    assert!(on_a_terminal(COUNT).contains("terminals 3"));
    let this_program = std::env::current_exe().unwrap();
    let shown = on_a_terminal(&format!("{this_program:?}"));
    assert!(shown.contains("terminals 0"), "{shown}");
}

/// A fresh home and project.
struct Workspace(TempDir);

impl Workspace {
    fn new() -> Self {
        let workspace = Self(tempfile::tempdir().unwrap());
        std::fs::create_dir_all(workspace.path("home/bin")).unwrap();
        std::fs::create_dir(workspace.path("project")).unwrap();
        workspace
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    fn variables(&self) -> [(&str, String); 3] {
        let home = self.path("home").display().to_string();
        [
            ("PATH", format!("{home}/bin:/usr/bin:/bin")),
            ("HOME", home),
            ("DEPLOY_TOKEN", "dummy".into()),
        ]
    }

    fn context(&self) -> Context {
        Context::new(self.path("project"), self.variables())
    }

    fn session(&self) -> Session {
        let settings = Settings::load(&Sources::default(), &self.context()).unwrap();
        Session::new(settings, self.context())
    }

    /// Runs a shell script in a session, and gives the report and the output.
    fn run(&self, sources: &Sources, script: &str) -> (Report, String) {
        let mut file = tempfile::tempfile().unwrap();
        let settings = Settings::load(sources, &self.context()).unwrap();
        let session = Session::new(settings, self.context()).output_to(file.try_clone().unwrap());
        let report = session.run(["sh", "-c", script]).unwrap();
        let mut output = String::new();
        file.rewind().unwrap();
        file.read_to_string(&mut output).unwrap();
        (report, output)
    }
}
