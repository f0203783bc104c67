//! Asks about an unlisted target: a program, or the user at the terminal.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use anyhow::{Context, Result};
use outgate_matcher::Target;
use outgate_proxy::{Answer, Approver};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::termios::{self, QueueSelector};

use crate::cli::PolicyFlags;
use crate::{config, places};

/// Long enough for the terminal's replies to earlier output to arrive, and be thrown away.
const SETTLE: Duration = Duration::from_millis(150);
const TICK: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 50_000_000,
};
/// Ends any escape sequence that is under way, and undoes colours and character sets.
const PLAIN_TEXT: &str = "\x18\x1b\\\x1b[0m\x1b(B\x0f";

/// Runs a conversation while nothing else uses the terminal.
pub(crate) type Floor = Box<dyn Fn(&mut dyn FnMut()) + Send + Sync>;

pub(crate) enum Asker {
    Program {
        program: PathBuf,
        environment: Vec<(OsString, OsString)>,
    },
    Terminal(Arc<Terminal>),
}

pub(crate) struct Terminal {
    /// Locked for the length of a question.
    device: Mutex<File>,
    floor: Floor,
    /// Where "always" is written.
    policy_file: Option<PathBuf>,
}

impl Asker {
    /// The program is found once, so that nothing which appears on `PATH` later can answer.
    pub(crate) fn program(program: &Path) -> Result<Self> {
        let folders = std::env::var_os("PATH")
            .filter(|_| program.components().count() == 1)
            .unwrap_or_default();
        let on_path = std::env::split_paths(&folders)
            .filter(|folder| folder.is_absolute())
            .map(|folder| folder.join(program));
        let runnable = |path: &PathBuf| {
            path.is_file() && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok()
        };
        let found = on_path.chain(std::path::absolute(program)).find(runnable);
        found
            .map(|program| Self::Program {
                program,
                environment: std::env::vars_os().collect(),
            })
            .with_context(|| {
                format!(
                    "--ask-command: {} is not an executable file",
                    program.display()
                )
            })
    }

    /// The program runs outside the sandbox, so it must not look for code where the command can write.
    #[cfg(target_os = "linux")]
    pub(crate) fn distrust(&mut self, is_exposed: impl Fn(&Path) -> bool) {
        let Self::Program { environment, .. } = self else {
            return;
        };
        let loads_code = |name: &str| {
            name.ends_with("PATH")
                || name.ends_with("LIB")
                || name.ends_with("_ENV")
                || name == "LD_PRELOAD"
        };
        for (_, value) in environment
            .iter_mut()
            .filter(|(name, _)| name.to_str().is_some_and(loads_code))
        {
            let kept = std::env::split_paths(value)
                .filter(|folder| !(folder.is_absolute() && is_exposed(folder)));
            *value = std::env::join_paths(kept).unwrap_or_default();
        }
        environment.retain(|(name, value)| name != "NODE_OPTIONS" && !value.is_empty());
    }

    /// With no terminal there is nobody to ask, and the answer is always no.
    pub(crate) fn terminal(flags: &PolicyFlags, floor: Floor) -> Option<Self> {
        let device = File::options().read(true).write(true).open("/dev/tty");
        let device = device.inspect_err(|_| no_terminal()).ok()?;
        let imports_only = !(flags.codex.is_empty() && flags.claude.is_empty());
        let policy_file = flags
            .config
            .last()
            .cloned()
            .or_else(|| places::user_policy().filter(|_| !imports_only));
        Some(Self::Terminal(Arc::new(Terminal {
            device: Mutex::new(device),
            floor,
            policy_file,
        })))
    }
}

pub(crate) fn is_foreground(terminal: impl std::os::fd::AsFd) -> bool {
    nix::unistd::tcgetpgrp(terminal) == Ok(nix::unistd::getpgrp())
}

pub(crate) fn no_terminal() {
    tracing::warn!(
        "there is no terminal to ask on and no --ask-command, so unlisted hosts are denied"
    );
}

impl Approver for Asker {
    async fn approve(&self, target: Target) -> Answer {
        match self {
            Self::Program {
                program,
                environment,
            } => run(program, environment, &target).await,
            Self::Terminal(terminal) => {
                // When this future is dropped, the question is withdrawn.
                let (terminal, waiting) = (terminal.clone(), Arc::new(()));
                let wanted = Arc::downgrade(&waiting);
                tokio::task::spawn_blocking(move || terminal.ask(&target, &wanted))
                    .await
                    .unwrap_or(Answer::No)
            }
        }
    }
}

async fn run(program: &Path, environment: &[(OsString, OsString)], target: &Target) -> Answer {
    let mut command = tokio::process::Command::new(program);
    command.env_clear().envs(environment.iter().cloned());
    command
        .arg(target.to_string())
        .env("OUTGATE_HOST", target.host.to_string())
        .env("OUTGATE_PORT", target.port.to_string());
    // Not in the project, where an interpreter could pick up the command's files.
    match command
        .current_dir("/")
        .stdin(Stdio::null())
        .stdout(io::stderr())
        .kill_on_drop(true)
        .status()
        .await
    {
        Ok(status) if status.success() => Answer::UntilReload,
        Ok(_) => Answer::No,
        Err(error) => {
            tracing::warn!("cannot run {}: {error}", program.display());
            Answer::No
        }
    }
}

impl Terminal {
    fn ask(&self, target: &Target, wanted: &Weak<()>) -> Answer {
        let (device, mut answer) = (
            self.device.lock().unwrap_or_else(PoisonError::into_inner),
            Answer::No,
        );
        if wanted.strong_count() > 0 {
            (self.floor)(&mut || {
                answer = self.converse(&device, target, wanted).unwrap_or(Answer::No)
            });
        }
        answer
    }

    fn converse(
        &self,
        mut device: &File,
        target: &Target,
        wanted: &Weak<()>,
    ) -> io::Result<Answer> {
        // In the background, the keys are some other program's.
        if !is_foreground(device) {
            return Ok(Answer::No);
        }
        let always = if self.policy_file.is_some() {
            " [a]lways,"
        } else {
            ""
        };
        write!(device, "{PLAIN_TEXT}")?;
        std::thread::sleep(SETTLE);
        loop {
            termios::tcflush(device, QueueSelector::IFlush)?;
            write!(
                device,
                "\r\noutgate: allow {target}? [o]nce, for this [r]un,{always} or [n]o: "
            )?;
            let Some(line) = read_line(device, wanted)? else {
                return write!(device, "no answer, so no\r\n").map(|()| Answer::No);
            };
            return Ok(
                match (line.trim().to_lowercase().as_str(), &self.policy_file) {
                    ("o" | "once" | "y" | "yes", _) => Answer::Once,
                    ("r" | "run", _) => Answer::Yes,
                    ("n" | "no" | "", _) => Answer::Never,
                    ("a" | "always", Some(file)) => {
                        match config::add_allow(file, &target.clone().into()) {
                            Ok(()) => tracing::info!("added {target} to {}", file.display()),
                            Err(error) => {
                                tracing::warn!(
                                    "allowed for this run only: cannot change {}: {error:#}",
                                    file.display()
                                )
                            }
                        }
                        Answer::Yes
                    }
                    _ => continue,
                },
            );
        }
    }
}

/// Gives `None` at the end of input, or once the question is withdrawn.
fn read_line(mut device: &File, wanted: &Weak<()>) -> io::Result<Option<String>> {
    let mut line = Vec::new();
    while wanted.strong_count() > 0 {
        if poll(&mut [PollFd::new(device, PollFlags::IN)], Some(&TICK)).is_ok_and(|ready| ready > 0)
        {
            let mut byte = [0];
            match (device.read(&mut byte)?, byte) {
                (0, _) => break,
                (_, [b'\n' | b'\r']) => {
                    return Ok(Some(String::from_utf8_lossy(&line).into_owned()));
                }
                _ => line.extend(byte),
            }
        }
    }
    Ok(None)
}
