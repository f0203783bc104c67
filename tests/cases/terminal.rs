//! Signals and job control, through a real terminal.

use crate::lab::terminal::{PROMPT, Terminal};
use crate::lab::*;

const CTRL_C: &str = "\x03";
const CTRL_Z: &str = "\x1a";

/// The command shares the user's terminal.
const SHARED: &str = "outgate run";
/// The command gets a terminal of its own.
const PRIVATE: &str = "outgate run --unlisted ask";

/// Waits for SIGINT, counts how often it comes, and then uses the proxy.
const COUNT_INTERRUPTS: &str = "
import os, signal, time
seen = []
signal.signal(signal.SIGINT, lambda *_: seen.append(1))
print('ready', flush=True)
while not seen:
    time.sleep(0.02)
# Nothing announces that no second signal is on its way, so give one time to arrive.
time.sleep(0.5)
print('count', len(seen), flush=True)
os.system('curl -s www.example.com')
";

/// Prints each new window size, until it has read a line.
const AWAIT_A_LINE: &str = r#"
    trap 'stty size' WINCH
    echo ready
    until read line; do :; done
    echo "got $line""#;

#[test]
fn ctrl_c_arrives_once_and_the_proxy_survives_it() {
    at_each_level(|_| {
        write("count.py", COUNT_INTERRUPTS);
        // Under a script, outgate does not lead its process group.
        let under_a_script = r#"bash -c 'trap : INT; "$@"; :' - outgate run"#;
        let terminal = Terminal::open();
        for launcher in [SHARED, PRIVATE, under_a_script] {
            let line = format!("{launcher} --allow www.example.com -- python3 count.py");
            terminal.enter(&line).expect("ready");
            terminal.keys(CTRL_C).expect("count 1");
            terminal.expect("reached").expect(PROMPT);
        }
    });
}

#[test]
fn ctrl_z_stops_the_command_and_fg_resumes_it() {
    at_each_level(|_| {
        write("wait.sh", AWAIT_A_LINE);
        let terminal = Terminal::open();
        for launcher in [SHARED, PRIVATE] {
            let line = format!("{launcher} -- sh wait.sh");
            terminal.enter(&line).expect("ready");
            terminal.keys(CTRL_Z).expect("Stopped").expect(PROMPT);
            terminal.enter("fg").expect("wait.sh");
            terminal.enter("it").expect("got it").expect(PROMPT);
        }
    });
}

#[test]
fn a_new_window_size_reaches_the_command() {
    at_each_level(|_| {
        write("wait.sh", AWAIT_A_LINE);
        let terminal = Terminal::open();
        for (launcher, rows) in [(SHARED, 31), (PRIVATE, 32)] {
            let line = format!("{launcher} -- sh wait.sh");
            terminal.enter(&line).expect("ready");
            terminal.resize(rows, 99).expect(&format!("{rows} 99"));
            terminal.enter("it").expect("got it").expect(PROMPT);
        }
    });
}

#[test]
fn an_interactive_shell_has_job_control() {
    at_each_level(|_| {
        // The terminal echoes what is typed. Empty quotes keep that from matching what is awaited.
        let shell = "--env 'PS1=in''ner> ' -- bash --norc --noediting";
        let job = r#"sh -c 'echo rea""dy; exec sleep 60'"#;
        let under_a_script = r#"sh -c '"$@"; exit $?' - outgate run"#;
        let terminal = Terminal::open();
        for launcher in [SHARED, PRIVATE, under_a_script] {
            let line = format!("{launcher} {shell}");
            terminal.enter(&line).expect("inner> ");
            terminal.enter(job).expect("ready");
            terminal.keys(CTRL_Z).expect("Stopped").expect("inner> ");
            terminal.enter("kill -9 %1; disown; exit 5").expect(PROMPT);
            terminal.enter("echo status $?").expect("status 5");
            terminal.expect(PROMPT);
        }
    });
}

#[test]
fn the_terminal_can_be_read_inside_a_command_substitution() {
    at_each_level(|_| {
        write("read.sh", "echo ready >&2; head -n 1");
        let terminal = Terminal::open();
        terminal.enter(r#"line=$(outgate run -- sh read.sh); echo "got:$line:""#);
        terminal.expect("ready").enter("typed");
        terminal.expect("got:typed:").expect(PROMPT);
    });
}
