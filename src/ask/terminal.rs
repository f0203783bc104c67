//! Asks the user at the terminal.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use outgate_matcher::Target;
use outgate_proxy::{Answer, Approver};
#[cfg(target_os = "linux")]
use outgate_sandbox::PrivateTerminal;
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::termios::{self, QueueSelector};
use tokio::sync::oneshot;

use super::is_foreground;
use crate::config;
use crate::context::Context;
use crate::settings::Settings;

/// Long enough for the terminal's replies to earlier output to arrive, so that they can be discarded.
const SETTLE: Duration = Duration::from_millis(150);
/// How soon a question notices that it has been withdrawn.
const TICK: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 50_000_000,
};
/// Ends any escape sequence that is under way, and undoes colours and character sets.
const PLAIN_TEXT: &str = "\x18\x1b\\\x1b[0m\x1b(B\x0f";

#[derive(Clone)]
pub(crate) struct Prompt {
    /// It is locked for as long as a question is open.
    terminal: Arc<Mutex<File>>,
    /// The named client that the questions are about.
    client: Option<String>,
    /// Where the answer "always" is written.
    policy_file: Option<PathBuf>,
    /// The command's own terminal, which is cut off from the user's during a question.
    #[cfg(target_os = "linux")]
    commands_terminal: Option<Arc<PrivateTerminal>>,
}

struct OpenQuestion {
    target: Target,
    answer: oneshot::Sender<Answer>,
    earlier_interruptions: u64,
}

pub(crate) fn warn_of_no_terminal() {
    tracing::warn!(
        "there is no terminal to ask on and no --ask-command, so unlisted hosts are denied"
    );
}

impl Prompt {
    /// With no terminal there is nobody to ask, and this warns and gives `None`.
    pub(crate) fn open(settings: &Settings, context: &Context) -> Option<Self> {
        let Ok(terminal) = File::options().read(true).write(true).open("/dev/tty") else {
            warn_of_no_terminal();
            return None;
        };
        Some(Self {
            terminal: Arc::new(Mutex::new(terminal)),
            client: None,
            policy_file: file_for_always(settings, context),
            #[cfg(target_os = "linux")]
            commands_terminal: None,
        })
    }

    #[cfg(target_os = "linux")]
    pub(crate) fn pausing(mut self, commands_terminal: Arc<PrivateTerminal>) -> Self {
        self.commands_terminal = Some(commands_terminal);
        self
    }

    fn ask(&self, question: OpenQuestion) {
        let terminal = self.terminal.lock();
        if self.is_withdrawn(&question) {
            return;
        }
        if let Ok(answer) = self.while_command_is_cut_off(|| self.converse(&terminal, &question)) {
            let _ = question.answer.send(answer);
        }
    }

    fn while_command_is_cut_off<T>(&self, talk: impl FnOnce() -> T) -> T {
        #[cfg(target_os = "linux")]
        if let Some(commands_terminal) = &self.commands_terminal {
            return commands_terminal.paused(talk);
        }
        talk()
    }

    /// How often the user has typed Ctrl-C at a question.
    fn interruptions(&self) -> u64 {
        #[cfg(target_os = "linux")]
        if let Some(commands_terminal) = &self.commands_terminal {
            return commands_terminal.interruptions();
        }
        0
    }

    /// A question is withdrawn once nobody waits for its answer. Ctrl-C withdraws the open one and
    /// those behind it, which would otherwise take what the user types at the shell.
    fn is_withdrawn(&self, question: &OpenQuestion) -> bool {
        question.answer.is_closed() || self.interruptions() > question.earlier_interruptions
    }

    fn converse(&self, mut terminal: &File, question: &OpenQuestion) -> io::Result<Answer> {
        // In the background, the keys belong to some other program.
        if !is_foreground(terminal) {
            return Ok(Answer::No);
        }
        let target = &question.target;
        let always = if self.policy_file.is_some() {
            " [a]lways,"
        } else {
            ""
        };
        let for_whom = match &self.client {
            Some(client) => format!(" for {client:?}"),
            None => String::new(),
        };
        write!(terminal, "{PLAIN_TEXT}")?;
        std::thread::sleep(SETTLE);
        loop {
            termios::tcflush(terminal, QueueSelector::IFlush)?;
            write!(
                terminal,
                "\r\noutgate: allow {target}{for_whom}? [o]nce, for this [r]un,{always} or [n]o: "
            )?;
            let Some(line) = read_line(terminal, || self.is_withdrawn(question))? else {
                write!(terminal, "no answer, so no\r\n")?;
                return Ok(Answer::No);
            };
            match (line.trim().to_lowercase().as_str(), &self.policy_file) {
                ("o" | "once" | "y" | "yes", _) => return Ok(Answer::Once),
                ("r" | "run", _) => return Ok(Answer::Yes),
                ("n" | "no" | "", _) => return Ok(Answer::Never),
                ("a" | "always", Some(file)) => {
                    remember(target, file);
                    return Ok(Answer::Yes);
                }
                _ => {}
            }
        }
    }
}

impl Approver for Prompt {
    async fn approve(&self, target: Target) -> Answer {
        let (answer, answered) = oneshot::channel();
        let prompt = self.clone();
        let question = OpenQuestion {
            target,
            answer,
            earlier_interruptions: self.interruptions(),
        };
        tokio::task::spawn_blocking(move || prompt.ask(question));
        answered.await.unwrap_or(Answer::No)
    }

    /// "Always" is not offered, because a rule in the main policy would hold for every client.
    async fn approve_for(&self, client: &str, target: Target) -> Answer {
        let mut prompt = self.clone();
        prompt.client = Some(client.to_owned());
        prompt.policy_file = None;
        prompt.approve(target).await
    }
}

/// The last file named by `--config` that is not a pipe. With no `--config`, the user's own
/// policy, if that is being read.
fn file_for_always(settings: &Settings, context: &Context) -> Option<PathBuf> {
    let provenance = settings.provenance.as_ref()?;
    if !provenance.sources.names_a_file() {
        return context.user_policy();
    }
    let files = &provenance.sources.config;
    let last = files.iter().rfind(|file| !provenance.texts.is_piped(file));
    last.cloned()
}

fn remember(target: &Target, file: &Path) {
    let name = file.display();
    match config::add_allow(file, &target.clone().into()) {
        Ok(()) => tracing::info!("added {target} to {name}"),
        Err(error) => tracing::warn!("allowed for this run only: cannot change {name}: {error:#}"),
    }
}

/// Gives `None` at the end of input, or once the question is withdrawn.
fn read_line(mut terminal: &File, is_withdrawn: impl Fn() -> bool) -> io::Result<Option<String>> {
    let mut line = Vec::new();
    while !is_withdrawn() {
        let mut watched = [PollFd::new(terminal, PollFlags::IN)];
        if poll(&mut watched, Some(&TICK)) != Ok(1) {
            continue;
        }
        let mut byte = [0];
        if terminal.read(&mut byte)? == 0 {
            break;
        }
        if matches!(byte, [b'\n' | b'\r']) {
            return Ok(Some(String::from_utf8_lossy(&line).into_owned()));
        }
        line.extend(byte);
    }
    Ok(None)
}
