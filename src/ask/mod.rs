//! Who decides about an unlisted target: a program, or the user at the terminal.

mod program;
mod terminal;

use std::os::fd::AsFd;

pub(crate) use self::program::AskProgram;
pub(crate) use self::terminal::{Prompt, warn_of_no_terminal};

/// Whether this process's group is the one that `terminal` gives its keys to.
pub(crate) fn is_foreground(terminal: impl AsFd) -> bool {
    nix::unistd::tcgetpgrp(terminal) == Ok(nix::unistd::getpgrp())
}
