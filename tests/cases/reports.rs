//! The gate for CI: `--fail-on-block` and `--report`.

use serde_json::{Value, json};

use super::managed::install;
use crate::lab::*;

const FLAGS: &str = "--allow www.example.com --report report.json";
const BLOCK: &str = "curl -s example.org";

fn report() -> Value {
    serde_json::from_str(&read("report.json")).unwrap()
}

#[test]
fn a_lookup_of_the_machines_own_name_is_no_block() {
    at_each_level(|_| {
        let flags = "--fail-on-block";
        run(flags, "getent ahosts $(uname -n); true").ok();
        run(flags, "getent ahosts a.$(uname -n); true").says(123, &["something was blocked"]);
    });
}

#[test]
fn a_block_fails_only_a_command_that_succeeded() {
    at_each_level(|_| {
        let flags = "--fail-on-block";
        run(flags, "true").ok();
        run(flags, BLOCK).says(123, &["something was blocked"]);
        run(flags, &format!("{BLOCK}; exit 7")).says(7, &[]);
        run("", BLOCK).ok();
    });
}

#[test]
fn the_report_lists_what_was_reached_and_what_was_blocked() {
    at_each_level(|_| {
        let script = format!("curl -s -d 12345 www.example.com; {BLOCK}; {BLOCK}; exit 3");
        let body = run(FLAGS, &script).out;
        let received = body.lines().next().unwrap().len() + 1;
        let report = report();
        assert_eq!(report["version"], 1);
        assert_eq!(report["status"], 3);
        let reached = json!([{
            "host": "www.example.com", "port": 80, "count": 1,
            "bytes": received + 5, "sent": 5, "received": received,
        }]);
        assert_eq!(report["reached"], reached);
        let blocked = json!([{
            "host": "example.org", "port": 80, "count": 2, "reason": "unlisted",
            "message": "not in the allowlist", "fix": "--allow example.org:80",
        }]);
        assert_eq!(report["blocked"], blocked);
    });
}

#[test]
fn the_report_names_the_level() {
    test(|_| {
        run(&format!("{FLAGS} --isolation namespaces"), "true").ok();
        assert_eq!(report()["isolation"], "namespaces");
    });
}

#[test]
fn a_run_that_cannot_start_leaves_no_earlier_report() {
    test(|_| {
        for mistake in ["--write missing", "--allow a..b"] {
            run(FLAGS, "true").ok();
            run(&format!("{FLAGS} {mistake}"), "true").says(125, &[]);
            assert_eq!(report()["status"], 125);
            assert!(report()["error"].is_string());
        }
    });
}

#[test]
fn a_report_that_cannot_be_written_stops_the_run() {
    test(|_| {
        run("--report missing/report", "touch ran").says(125, &["cannot write the report"]);
        assert!(!exists("ran"));
    });
}

#[test]
fn the_command_cannot_forge_the_report_or_send_it_elsewhere() {
    at_each_level(|_| {
        write("/srv/home/notes", "text");
        for trick in [
            "echo {} >report.json",
            "ln -sf /srv/home/notes report.json",
            "rm -f report.json; mkfifo report.json",
        ] {
            run(FLAGS, &format!("{BLOCK}; {trick}"));
            assert_eq!(report()["totals"]["blocked"], 1, "{trick}");
        }
        assert_eq!(read("/srv/home/notes"), "text");
    });
}

#[test]
fn a_link_that_an_earlier_run_planted_is_not_written_through() {
    test(|_| {
        write("/srv/home/notes", "text");
        sh("ln -s /srv/home/notes report.json").ok();
        run(FLAGS, "true").says(125, &["could have planted"]);
        sh("ln -f /srv/home/notes report.json").ok();
        run(FLAGS, "true").ok();
        assert_eq!(read("/srv/home/notes"), "text");
    });
}

#[test]
fn the_report_can_go_to_standard_output() {
    test(|_| run("--report /dev/stdout", "true").says(0, &[r#""status": 0"#]));
}

#[test]
fn a_policy_can_ask_for_the_gate() {
    test(|_| {
        let policy = "[output]\nfail_on_block = true\nreport = 'project/report.json'\n";
        write("/srv/policy", policy);
        run("--config /srv/policy", BLOCK).says(123, &[]);
        assert_eq!(report()["totals"]["blocked"], 1);
    });
}

#[test]
fn the_administrator_can_pin_a_value() {
    test(|_| {
        install("[output]\nlog = '/srv/audit'\nquiet = false\n");
        let ran = run("--log /srv/own --quiet", BLOCK);
        ran.says(0, &["sets `log`", "sets `quiet`", "blocked 1"]);
        assert_contains(&read("/srv/audit"), "example.org");
        assert!(!exists("/srv/own"));
    });
}

#[test]
fn a_report_can_be_printed_as_markdown_in_which_the_commands_text_stays_text() {
    test(|_| {
        let flags = format!("{FLAGS} --download-only");
        let post = "curl -sg -d x 'www.example.com/[a](b)|*c*'";
        run(&flags, &format!("curl -s www.example.com; {BLOCK}; {post}")).ok();
        let rows = [
            "| `example.org:80` | 1 | not in the allowlist | `--allow example.org:80` |",
            r"\/\[a\]\(b\)\|\*c\*",
            "| `www.example.com:80` | 1 |",
        ];
        sh("outgate report report.json").says(0, &rows);
    });
}

#[test]
fn the_github_action_writes_the_summary_even_if_the_step_fails() {
    test(|_| {
        write_program("/srv/step", include_str!("../../packaging/github/run"));
        let mut step = std::process::Command::new("/srv/step");
        step.env("RUNNER_TEMP", ROOT);
        step.env("GITHUB_OUTPUT", "/srv/output");
        step.env("GITHUB_STEP_SUMMARY", "/srv/summary");
        step.env("FLAGS", "--allow *.example.com\n--fail-on-block");
        step.env("RUN", format!("curl -s www.example.com\n{BLOCK}"));
        Ran::of(&mut step).says(123, &["reached"]);
        assert_contains(&read("/srv/summary"), "| `example.org:80` | 1 |");
        assert_contains(&read("/srv/output"), "report=/srv/outgate.");
    });
}

#[test]
fn a_link_elsewhere_in_the_repository_is_not_written_through() {
    test(|_| {
        write("/srv/home/notes", "text");
        sh("git init -q; mkdir src; ln -s /srv/home/notes report.json").ok();
        sh("cd src; outgate run --report ../report.json -- true").says(125, &["planted"]);
        assert_eq!(read("/srv/home/notes"), "text");
    });
}

#[test]
fn no_link_is_written_through_when_the_settings_cannot_be_loaded() {
    test(|_| {
        write("/srv/home/notes", "text");
        sh("mkdir /srv/out; ln -s /srv/home/notes /srv/out/report").ok();
        let flags = "--write /srv/out --report /srv/out/report --allow a..b";
        run(flags, "true").says(125, &["could have planted", "bad rule"]);
        assert_eq!(read("/srv/home/notes"), "text");
    });
}

#[test]
fn a_report_on_standard_output_keeps_what_is_already_there() {
    test(|_| {
        for file in ["output", "/srv/output"] {
            write(file, "before\n");
            sh(&format!(
                "outgate run --report /dev/stdout -- echo during >>{file}"
            ))
            .ok();
            assert_contains(&read(file), "before\nduring\n{");
        }
    });
}
