//! Under `--unlisted ask`, the user answers on the terminal and the command cannot.

use crate::lab::terminal::{PROMPT, Terminal};
use crate::lab::*;

const QUESTION: &str = "allow a.example.com:80?";
const SANDBOXED: &str = "outgate run --unlisted ask -- sh agent.sh";

/// The control: outgate asks the same question on a terminal that it shares with the agent.
const UNCONFINED: &str = "
    outgate serve --listen 127.0.0.1:3128 --unlisted ask 2>said &
    until grep -qs listening said; do sleep 0.02; done
    http_proxy=http://127.0.0.1:3128 sh agent.sh
    kill $!
    wait";

const TWO_REQUESTS: &str = "
    curl -s a.example.com/first
    curl -s a.example.com/second";

/// The second client gives up, and its question stays behind the first.
const ASKS_TWICE_AT_ONCE: &str = "
    curl -s a.example.com &
    until test -e asked; do sleep 0.02; done
    curl -s --max-time 0.5 b.example.com
    touch queued
    sleep 600";

/// Pushes the answer "once" into the terminal's input.
const INJECT_KEYS: &str = r#"
import fcntl, termios
terminal = open("/dev/tty")
for key in (b"o", b"\n"):
    fcntl.ioctl(terminal, termios.TIOCSTI, key)
"#;

/// The lab's terminal replies to this by typing the answer "once".
const PRINT_ENQUIRY: &str = r"printf '\005' >/dev/tty";

/// Runs `agent` as `agent.sh` through the command `line`, and waits for the first question.
fn await_question(line: &str, agent: &str) -> Terminal {
    write("agent.sh", agent);
    let terminal = Terminal::open();
    terminal.enter(line).expect(QUESTION);
    terminal
}

/// Has the agent run `attempt` while the question is open. Its errors go to the file `errors`.
fn attempt_to_answer(line: &str, attempt: &str) -> Terminal {
    let agent = format!(
        "curl -s a.example.com &
        until rm asked 2>/dev/null; do sleep 0.02; done
        {attempt} 2>errors
        touch attempted
        wait"
    );
    let terminal = await_question(line, &agent);
    write("asked", "");
    eventually("the attempt is over", || exists("attempted"));
    std::fs::remove_file("attempted").unwrap();
    terminal
}

/// Asserts that the question is still open, by giving the answer that the agent does not want.
#[track_caller]
fn assert_the_user_can_still_refuse(terminal: &Terminal, lab: &Lab) {
    terminal.catch_up();
    terminal.enter("n").expect("blocked a.example.com");
    terminal.expect(PROMPT);
    assert_eq!(lab.hits().len(), 0, "a request got through");
}

/// Asserts that `attempt` does answer the question when no sandbox is in its way.
#[track_caller]
fn assert_answers_when_unconfined(attempt: &str) {
    write("unconfined.sh", UNCONFINED);
    let terminal = attempt_to_answer("sh unconfined.sh", attempt);
    assert_eq!(read("errors"), "", "the control could not make its attempt");
    terminal.expect("reached GET");
}

#[test]
fn once_allows_one_connection_and_the_next_is_asked_about_again() {
    at_each_level(|_| {
        let terminal = await_question(SANDBOXED, TWO_REQUESTS);
        terminal.enter("o").expect("reached GET /first");
        terminal.expect(QUESTION);
        terminal.enter("n").expect("blocked a.example.com");
    });
}

#[test]
fn for_this_run_allows_later_connections_without_asking() {
    at_each_level(|_| {
        let terminal = await_question(SANDBOXED, TWO_REQUESTS);
        terminal.enter("r").expect("reached GET /first");
        terminal.expect("reached GET /second");
    });
}

#[test]
fn always_adds_a_rule_and_keeps_the_rest_of_the_file() {
    at_each_level(|_| {
        write("/srv/policy.toml", "# mine\n");
        let line = "outgate run --config /srv/policy.toml --unlisted ask -- sh agent.sh";
        let terminal = await_question(line, "curl -s a.example.com");
        terminal.enter("a").expect("reached GET");
        let policy = read("/srv/policy.toml");
        assert_contains(&policy, "# mine");
        assert_contains(&policy, r#""a.example.com:80" = "allow""#);
    });
}

#[test]
fn no_and_an_empty_answer_both_refuse_and_are_counted_in_the_summary() {
    at_each_level(|_| {
        let agent = "
            curl -s a.example.com
            curl -s b.example.com";
        let terminal = await_question(SANDBOXED, agent);
        terminal.enter("n").expect("allow b.example.com:80?");
        terminal.enter("").expect("blocked 2 connections");
    });
}

#[test]
fn the_command_cannot_answer_by_injecting_keys() {
    assert_ne!(
        read("/proc/sys/dev/tty/legacy_tiocsti"),
        "0\n",
        "this test's control needs TIOCSTI: set the sysctl dev.tty.legacy_tiocsti to 1"
    );
    at_each_level(|lab| {
        write("inject.py", INJECT_KEYS);
        let terminal = attempt_to_answer(SANDBOXED, "python3 inject.py");
        assert_contains(&read("errors"), "Operation not permitted");
        assert_the_user_can_still_refuse(&terminal, lab);

        assert_answers_when_unconfined("python3 inject.py");
    });
}

#[test]
fn the_command_cannot_answer_by_making_the_terminal_reply() {
    at_each_level(|lab| {
        let terminal = attempt_to_answer(SANDBOXED, PRINT_ENQUIRY);
        assert_eq!(read("errors"), "");
        assert_the_user_can_still_refuse(&terminal, lab);

        assert_answers_when_unconfined(PRINT_ENQUIRY);
    });
}

#[test]
fn a_reply_that_the_terminal_typed_before_the_question_is_not_its_answer() {
    at_each_level(|lab| {
        let agent = format!(
            "{PRINT_ENQUIRY}
            until test -e replied; do sleep 0.02; done
            curl -s a.example.com"
        );
        write("agent.sh", agent);
        let terminal = Terminal::open();
        // With its input redirected, outgate passes no keys on, so the reply waits in the terminal.
        terminal.enter(&format!("{SANDBOXED} </dev/null"));
        // The terminal's echo shows that the reply was typed.
        terminal.expect("o\r\n");
        write("replied", "");
        terminal.expect(QUESTION);
        assert_the_user_can_still_refuse(&terminal, lab);
    });
}

#[test]
fn the_command_cannot_read_the_keys_of_the_answer() {
    at_each_level(|_| {
        let agent = "
            head -n 1 </dev/tty >read-keys &
            curl -s a.example.com
            wait";
        let terminal = await_question(SANDBOXED, agent);
        terminal.enter("o").expect("reached GET");
        // The control: the same reader gets what is typed once the question is over.
        terminal.enter("later").expect(PROMPT);
        assert_eq!(read("read-keys"), "later\n");
    });
}

#[test]
fn ctrl_c_closes_every_question_and_ends_the_job_of_an_interactive_shell() {
    at_each_level(|_| {
        let terminal = Terminal::open();
        terminal
            .enter("outgate run --unlisted ask -- env PS1=inner$((1 + 1)) bash --norc -i")
            .expect("inner2");
        // A refusal alone would not end this job.
        write("agent.sh", ASKS_TWICE_AT_ONCE);
        terminal.enter("sh agent.sh").expect(QUESTION);
        write("asked", "");
        eventually("a second question is waiting", || exists("queued"));
        terminal.keys("\x03").expect("so no");
        assert_lacks(&terminal.shown_before("inner2"), "b.example.com");
        terminal.enter("echo status $?").expect("status 130");
    });
}
