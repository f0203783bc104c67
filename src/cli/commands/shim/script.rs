//! A shim's file, and how to tell it from the program that it stands in for.

use std::ffi::OsStr;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use rustix::fs::{Access, access};

use crate::files::{self, is_absent, open_without_waiting};

/// Every shim starts with this. It is part of the stored format, and so is the command `run-shim`.
const START: &[u8] = b"#!/bin/sh\n# outgate shim, version 1\n";

pub(super) fn write(folder: &Path, name: &str) -> Result<()> {
    let path = folder.join(name);
    ensure!(
        is_absent(&path) || is_shim(&path),
        "{path:?} is not a shim; move it away first"
    );
    let outgate = std::env::current_exe().context("cannot find this program")?;
    let outgate = shlex::bytes::try_quote(outgate.as_os_str().as_encoded_bytes())?;
    let arguments = format!(" run-shim {name} -- \"$@\"\n");
    let content = [START, b"exec ", &outgate, arguments.as_bytes()].concat();
    let failed = || format!("cannot write {path:?}");
    std::fs::create_dir_all(folder).with_context(failed)?;
    files::replace(&path, &content, 0o755).with_context(failed)
}

/// A file that cannot be read is none, because a shell could not run it as a script.
pub(super) fn is_shim(program: &Path) -> bool {
    let mut start = [0; START.len()];
    let read = open_without_waiting(program).and_then(|mut file| file.read_exact(&mut start));
    read.is_ok() && start == START
}

/// The programs of this name in the folders of `path`, in the order in which a shell tries them.
pub(super) fn programs(name: &str, path: &OsStr) -> impl Iterator<Item = PathBuf> {
    // The dot makes an empty entry stand for the current folder, and changes no other.
    let files =
        std::env::split_paths(path).map(move |folder| Path::new(".").join(folder).join(name));
    files.filter(|file| file.is_file() && access(file, Access::EXEC_OK).is_ok())
}

pub(super) fn real_program(name: &str, path: &OsStr) -> Option<PathBuf> {
    programs(name, path).find(|program| !is_shim(program))
}
