//! Who answers a session's questions about unlisted targets, out of the command's reach.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use outgate_matcher::Unlisted;
use outgate_proxy::Builder;
use outgate_sandbox::{PrivateTerminal, View};

use super::JobControl;
use super::protected::is_in_writable_folder;
use crate::ask::{AskProgram, Prompt, warn_of_no_terminal};
use crate::context::Context;
use crate::settings::Settings;
use crate::threads;

pub(super) enum Questions {
    /// Any question gets a no.
    Unanswered,
    ToProgram(AskProgram),
    /// The command gets a terminal of its own, so that it can neither answer nor hide a question.
    ToUser(Prompt, Arc<PrivateTerminal>),
}

impl Questions {
    pub(super) fn open(
        settings: &Settings,
        context: &Context,
        job_control: JobControl,
    ) -> Result<Self> {
        if let Some(program) = &settings.ask_command {
            return Ok(Self::ToProgram(AskProgram::find(program, context)?));
        }
        if settings.unlisted != Some(Unlisted::Ask) {
            return Ok(Self::Unanswered);
        }
        // Without job control, the terminal is the calling program's.
        if job_control != JobControl::Off
            && let Ok(terminal) = threads::without_signals(PrivateTerminal::open)
            && let Some(prompt) = Prompt::open(settings, context)
        {
            return Ok(Self::ToUser(prompt.pausing(terminal.clone()), terminal));
        }
        warn_of_no_terminal();
        Ok(Self::Unanswered)
    }

    pub(super) fn commands_terminal(&self) -> Option<Arc<PrivateTerminal>> {
        match self {
            Self::ToUser(_, terminal) => Some(terminal.clone()),
            _ => None,
        }
    }

    /// The program that answers, which the command must not be able to change.
    pub(super) fn program(&self) -> Option<&Path> {
        match self {
            Self::ToProgram(program) => Some(&program.path),
            _ => None,
        }
    }

    pub(super) fn avoid_writable_folders(&mut self, view: &View) {
        if let Self::ToProgram(program) = self {
            program.avoid_folders(|folder| is_in_writable_folder(view, &folder.join("any file")));
        }
    }

    pub(super) fn attach_to(self, builder: Builder) -> Builder {
        match self {
            Self::Unanswered => builder,
            Self::ToProgram(program) => builder.approver(program),
            Self::ToUser(prompt, _) => builder.approver(prompt),
        }
    }
}
