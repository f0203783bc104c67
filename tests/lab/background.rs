//! A run that goes on beside the test, such as a dev server.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

use super::outgate;

const END_OF_ANSWER: &str = "end of answer\n";

/// A confined shell that runs what the test gives it.
pub struct Background {
    pub child: Child,
    answers: BufReader<ChildStdout>,
}

impl Background {
    /// Returns once the shell is running.
    pub fn start(flags: &str) -> Self {
        let mut command = outgate(&format!("run {flags} -- sh"));
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let answers = BufReader::new(child.stdout.take().unwrap());
        let mut started = Self { child, answers };
        started.ask("true");
        started
    }

    /// Runs `script`, and gives what it printed on both streams. That must end with a line.
    pub fn ask(&mut self, script: &str) -> String {
        let input = self.child.stdin.as_mut().unwrap();
        writeln!(input, "{{ {script}\n}} 2>&1; printf '{END_OF_ANSWER}'").unwrap();
        let mut answer = String::new();
        while !answer.ends_with(END_OF_ANSWER) {
            let length = self.answers.read_line(&mut answer).unwrap();
            assert!(length > 0, "the shell has ended, after:\n{answer}");
        }
        answer.replace(END_OF_ANSWER, "")
    }

    pub fn end(mut self) {
        assert!(self.child.wait().unwrap().success());
    }
}
