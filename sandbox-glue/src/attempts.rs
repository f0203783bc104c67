//! What a [watched](crate::Rules::is_watched) command tried, and the sandbox may have refused.
//!
//! All of it is the command's own word. It can change a path after that was read, so an attempt
//! may explain a run, and must never decide anything.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::channel::Channel;
use crate::wire;

/// The attempts of a running command. The command waits while they are not taken.
///
/// One can come more than once. They end when the sandbox does.
#[derive(Debug)]
pub struct Attempts(pub(crate) Channel);

/// One thing that the command tried.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Attempt {
    /// It used a path in a way that the view does not allow. The machine may lack that path too.
    Path {
        /// What it wanted there.
        purpose: Purpose,
        /// The machine's name for the path.
        #[serde(with = "wire::OnePath")]
        path: PathBuf,
        /// Whether the path existed just then. That is known only in the machine's own folders.
        existed: Option<bool>,
    },
    /// It made this in a private folder, and so does without what the machine has there.
    Made(#[serde(with = "wire::OnePath")] PathBuf),
    /// It connected to the abstract Unix socket of this name.
    AbstractSocket(Vec<u8>),
    /// It connected to this TCP port on loopback, which is none of outgate's own.
    Port(u16),
    /// It listened on this TCP port, which it chose itself.
    Listened(u16),
}

/// What a system call wants of a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Purpose {
    /// To learn whether it exists.
    Look,
    /// To read, list or run it.
    Read,
    /// To connect to it.
    Connect,
    /// To learn whether it could be written.
    AskToWrite,
    /// To write a file that exists.
    Modify,
    /// To write a file, which is made if it does not exist.
    ModifyOrCreate,
    /// To change its mode, owner, times or attributes.
    ChangeAttributes,
    /// To make what does not exist.
    Create,
    /// To remove it, or to move it away.
    Remove,
    /// To move something there, whether or not it exists.
    Replace,
}

impl Purpose {
    /// What this comes down to, once it is known whether the path `exists`.
    #[must_use]
    pub fn given(self, exists: bool) -> Self {
        match self {
            Self::ModifyOrCreate if exists => Self::Modify,
            Self::ModifyOrCreate | Self::Replace if !exists => Self::Create,
            _ => self,
        }
    }

    /// Whether it takes the right to write.
    pub fn writes(self) -> bool {
        !matches!(self, Self::Look | Self::Read | Self::Connect)
    }

    /// Whether it changes the folder that holds the path. Such a call follows no link at the end.
    pub fn changes_the_folder(self) -> bool {
        matches!(self, Self::Create | Self::Remove | Self::Replace)
    }
}

impl Iterator for Attempts {
    type Item = Attempt;

    fn next(&mut self) -> Option<Attempt> {
        self.0.receive().ok()
    }
}
