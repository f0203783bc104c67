//! A run that goes on while the test does something else.

use std::fs::File;
use std::process::{Child, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use super::{ROOT, Ran, eventually, exists, outgate, read, write};

/// A run whose command has done its first part, and waits.
pub struct UnderWay {
    launcher: Child,
    name: String,
}

impl UnderWay {
    /// Runs the script `first`, and returns once that is done. `then` runs when the test says so.
    ///
    /// The run and the test talk through files in the project, which are called after `name`.
    pub fn start(name: &str, flags: &str, first: &str, then: &str) -> Self {
        let script = format!(
            "{first}
            touch {name}.ready
            until [ -e {name}.go ]; do sleep 0.01; done
            {then}"
        );
        let output = File::create(format!("{ROOT}/{name}.out")).unwrap();
        let mut command = outgate(&format!("run {flags} -- sh -c"));
        command.arg(script).stdin(Stdio::null());
        command.stdout(output.try_clone().unwrap()).stderr(output);
        let launcher = command.spawn().unwrap();
        eventually("the command waits", || exists(format!("{name}.ready")));
        let name = name.to_owned();
        Self { launcher, name }
    }

    /// The launcher, the keeper, init and the command.
    pub fn processes(&self) -> [Pid; 4] {
        let launcher = Pid::from_child(&self.launcher);
        let keeper = first_child(launcher);
        let init = first_child(keeper);
        [launcher, keeper, init, first_child(init)]
    }

    /// Kills all four, and leaves none of them the time to notice another's end.
    pub fn kill_everything(self) {
        let processes = self.processes();
        for process in processes {
            kill_process(process, Signal::STOP).unwrap();
        }
        // A stopped process is woken when its parent ends, so the children go first.
        for process in processes.into_iter().rev() {
            kill_process(process, Signal::KILL).unwrap();
        }
        self.finish();
        for process in processes {
            eventually("the process has ended", || {
                let folder = format!("/proc/{}/fd", process.as_raw_pid());
                std::fs::read_dir(folder).map_or(true, |mut open| open.next().is_none())
            });
        }
    }

    /// Lets the command go on.
    pub fn go_on(&self) {
        write(format!("{}.go", self.name), "");
    }

    /// What the run has printed so far, on either stream.
    pub fn output(&self) -> String {
        read(format!("{ROOT}/{}.out", self.name))
    }

    /// Lets the command go on, and waits for the launcher.
    pub fn finish(mut self) -> Ran {
        self.go_on();
        let status = self.launcher.wait().unwrap();
        Ran {
            code: status.code().unwrap_or(-1),
            out: self.output(),
            err: String::new(),
        }
    }
}

fn first_child(parent: Pid) -> Pid {
    let number = parent.as_raw_pid();
    let children = read(format!("/proc/{number}/task/{number}/children"));
    let first = children.split_whitespace().next().unwrap();
    Pid::from_raw(first.parse().unwrap()).unwrap()
}
