//! What the kernel offers a sandbox.

use serde::{Deserialize, Serialize};

use crate::sys;

/// The first Landlock version that lets a file move from one folder to another (Linux 5.19).
const MOVES_FILES: u32 = 2;
/// The first Landlock version that tells the command's Unix sockets from the machine's (Linux 7.1).
const SEPARATES_SOCKETS: u32 = 9;

/// What the kernel offers this process. Probe it once, and plan with the answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kernel {
    pub(crate) landlock_abi: u32,
    pub(crate) is_nested: bool,
}

impl Kernel {
    /// Asks the running kernel.
    pub fn probe() -> Self {
        Self {
            landlock_abi: sys::landlock_abi(),
            is_nested: false,
        }
    }

    /// The same kernel, as if its Landlock were no newer than `abi`.
    #[must_use]
    pub fn with_landlock_at_most(self, abi: u32) -> Self {
        Self {
            landlock_abi: self.landlock_abi.min(abi),
            ..self
        }
    }

    /// The same kernel, as seen from inside another sandbox whose Landlock forbids mounts.
    #[must_use]
    pub fn nested(self) -> Self {
        Self {
            is_nested: true,
            ..self
        }
    }

    /// The Landlock version, or 0 if there is none.
    pub fn landlock_abi(self) -> u32 {
        self.landlock_abi
    }

    /// Whether a confined command can move a file from one folder to another.
    pub fn moves_files_between_folders(self) -> bool {
        self.landlock_abi >= MOVES_FILES
    }

    /// Whether a confined command can use its own Unix sockets while the machine's stay closed.
    pub fn separates_unix_sockets(self) -> bool {
        self.landlock_abi >= SEPARATES_SOCKETS
    }

    /// The Landlock version to ask for. Rights of later versions are not known to this crate.
    pub(crate) fn usable_landlock(self) -> landlock::ABI {
        landlock::ABI::from(self.landlock_abi.min(SEPARATES_SOCKETS).cast_signed())
    }
}
