//! Job control and questions, through a real terminal.

use crate::lab::terminal::Terminal;
use crate::lab::*;

/// Without and with a terminal of the command's own.
const WAYS: [&str; 2] = ["", "--unlisted ask"];

#[test]
fn ctrl_c_arrives_once_and_the_proxy_survives_it() {
    test(|_| {
        write(
            "count.py",
            "import os, signal, time\nseen = []\nsignal.signal(2, lambda *_: seen.append(1))\nprint('ready', flush=True)\n\
            while not seen: time.sleep(0.02)\ntime.sleep(0.5)\nprint('count', len(seen), flush=True)\nos.system('curl -s www.example.com')\n",
        );
        let terminal = Terminal::open();
        for (way, wrapper) in [
            (WAYS[0], "env"),
            (WAYS[1], "env"),
            ("", "bash -c 'trap : INT; \"$@\"; :' -"),
        ] {
            terminal
                .keys(&format!(
                    "{wrapper} outgate run {way} --allow www.example.com -- python3 count.py\n"
                ))
                .expect("ready");
            terminal
                .keys("\x03")
                .expect("count 1")
                .expect("reached")
                .expect("outer> ");
        }
    });
}

#[test]
fn ctrl_z_fg_and_resizing_work() {
    test(|_| {
        write(
            "wait.sh",
            "trap 'stty size' WINCH; echo ready; until read line; do :; done; echo \"got $line\"",
        );
        let terminal = Terminal::open();
        for (way, rows) in WAYS.into_iter().zip([31, 32]) {
            terminal
                .keys(&format!("outgate run {way} -- sh wait.sh\n"))
                .expect("ready");
            terminal.resize(rows, 99).expect(&format!("{rows} 99"));
            terminal.keys("\x1a").expect("Stopped").expect("outer> ");
            terminal.keys("fg\n").expect("wait.sh");
            terminal.keys("it\n").expect("got it").expect("outer> ");
        }
    });
}

#[test]
fn an_interactive_shell_has_job_control() {
    test(|_| {
        let terminal = Terminal::open();
        for (way, wrapper) in [
            (WAYS[0], "env"),
            (WAYS[1], "env"),
            ("", "sh -c '\"$@\"; exit $?' -"),
        ] {
            terminal
                .keys(&format!(
                    "{wrapper} outgate run {way} --env 'PS1=in''ner> ' -- bash --norc --noediting\n"
                ))
                .expect("inner> ");
            terminal
                .keys("sh -c 'echo rea\"\"dy; exec sleep 60'\n")
                .expect("ready")
                .keys("\x1a")
                .expect("Stopped")
                .expect("inner> ");
            terminal
                .keys("kill -9 %1; disown; exit 5\n")
                .expect("outer> ");
            terminal
                .keys("echo status $?\n")
                .expect("status 5")
                .expect("outer> ");
        }
    });
}

#[test]
fn the_user_answers_and_the_command_cannot() {
    test(|_| {
        write("/srv/policy.toml", "# mine\n");
        write(
            "agent.sh",
            "for host in a a b b c d; do (while :; do echo o >/dev/tty; sleep 0.1; done) & curl -s $host.example.com/$host; kill $!; done",
        );
        let terminal = Terminal::open();
        terminal.keys("outgate run --config /srv/policy.toml --unlisted ask -- sh agent.sh\n");
        terminal
            .expect("allow a.example.com:80?")
            .keys("o\n")
            .expect("reached GET /a");
        terminal
            .expect("allow a.example.com:80?")
            .keys("n\n")
            .expect("blocked a.example.com");
        terminal
            .expect("allow b.example.com:80?")
            .keys("r\n")
            .expect("reached GET /b")
            .expect("reached GET /b");
        terminal
            .expect("allow c.example.com:80?")
            .keys("a\n")
            .expect("reached GET /c");
        terminal
            .expect("allow d.example.com:80?")
            .keys("\n")
            .expect("blocked 2 connections");
        assert!(
            read("/srv/policy.toml").contains("# mine")
                && read("/srv/policy.toml").contains("\"c.example.com:80\" = \"allow\"")
        );
    });
}
