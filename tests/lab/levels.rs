//! Runs a test at several isolation levels, each in a fresh lab.

use std::path::PathBuf;

use super::write_program;

/// Names the level in the copy of the program that runs in the lab.
pub(super) const VARIABLE: &str = "OUTGATE_LAB_LEVEL";
/// It comes first on `PATH`, and holds an `outgate` that asks for the level.
pub(super) const WRAPPER_FOLDER: &str = "/srv/bin";

/// An isolation level, on a kernel that would get it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Full,
    /// As on a kernel without Landlock.
    Namespaces,
    /// As in a default container.
    Landlock,
    /// The same with Landlock 2, which covers neither signals nor truncation.
    OldLandlock,
}

impl Level {
    pub const ALL: [Self; 4] = [
        Self::Full,
        Self::Namespaces,
        Self::Landlock,
        Self::OldLandlock,
    ];

    /// The level of the test that is running.
    pub fn current() -> Self {
        let name = std::env::var(VARIABLE).unwrap_or_default();
        let found = Self::ALL.into_iter().find(|level| level.name() == name);
        found.unwrap_or(Self::Full)
    }

    pub fn has_namespaces(self) -> bool {
        matches!(self, Self::Full | Self::Namespaces)
    }

    pub(super) fn name(self) -> String {
        format!("{self:?}")
    }

    pub(super) fn wrapper(self) -> Option<PathBuf> {
        (self != Self::Full).then(|| PathBuf::from(WRAPPER_FOLDER).join("outgate"))
    }

    /// Makes the `outgate` that adds this level's flag and variable to `real`.
    pub(super) fn install_wrapper(self, real: &std::path::Path) {
        let Some(wrapper) = self.wrapper() else {
            return;
        };
        let (flag, variable) = match self {
            Self::Full => ("", ""),
            Self::Namespaces => ("", "OUTGATE_LANDLOCK_ABI=0"),
            Self::Landlock => ("--isolation landlock", ""),
            Self::OldLandlock => ("--isolation landlock", "OUTGATE_LANDLOCK_ABI=2"),
        };
        let real = real.display();
        let script = format!(
            "#!/bin/sh
            [ \"$1\" = run ] && shift && set -- run {flag} \"$@\"
            {variable} exec {real} \"$@\"\n"
        );
        write_program(wrapper.to_str().unwrap(), &script);
    }
}
