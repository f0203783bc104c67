//! `outgate shim`: small programs that stand in for package managers and agents, and confine them.

pub(in crate::cli) mod run;
mod script;

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};

use crate::cli::flags::Shim;
use crate::config::profiles;
use crate::context::{Context, has_a_colon};
use crate::output::say;
use crate::output::standard_output::{self, show};
use crate::registry;

pub(in crate::cli) fn main(action: &Shim, context: &Context) -> Result<u8> {
    let folder = context.shims_folder().context("HOME is not set")?;
    match action {
        Shim::Add { names } => add(names, &folder, context)?,
        Shim::Remove { names } => remove(names, &folder)?,
        Shim::List => list(&folder, context)?,
        Shim::Path => {
            let line = [folder.as_os_str().as_encoded_bytes(), b"\n"].concat();
            standard_output::write(line)?;
        }
    }
    Ok(0)
}

fn add(names: &[String], folder: &Path, context: &Context) -> Result<()> {
    ensure!(
        !has_a_colon(folder),
        "{folder:?} has a colon, so it cannot go on your PATH; \
         set XDG_CONFIG_HOME to a folder without one"
    );
    for name in names {
        check_name(name)?;
    }
    for name in names {
        script::write(folder, name)?;
        show(&format!("{name} now runs as: {}", describe(name, context)))?;
    }
    advise_on_path(names, folder);
    Ok(())
}

fn remove(names: &[String], folder: &Path) -> Result<()> {
    let names: BTreeSet<_> = names.iter().collect();
    for name in &names {
        check_name(name)?;
        let is_shim = script::is_shim(&folder.join(name));
        ensure!(is_shim, "there is no shim named {name}");
    }
    for name in names {
        let path = folder.join(name);
        std::fs::remove_file(&path).with_context(|| format!("cannot remove {path:?}"))?;
        show(&format!("{name} has no shim any more, and runs unconfined"))?;
    }
    say("if your shell still looks for a shim, run `hash -r`");
    Ok(())
}

fn list(folder: &Path, context: &Context) -> Result<()> {
    let entries = match folder.read_dir() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        listed => listed.with_context(|| format!("cannot list {folder:?}"))?,
    };
    let mut names = Vec::new();
    for entry in entries {
        let entry = entry?;
        if script::is_shim(&entry.path()) {
            names.push(entry.file_name().display().to_string());
        }
    }
    names.sort();
    let width = names.iter().map(String::len).max().unwrap_or(0);
    for name in &names {
        show(&format!("{name:width$}  {}", describe(name, context)))?;
    }
    advise_on_path(&names, folder);
    Ok(())
}

/// The command that a shim stands for.
fn describe(name: &str, context: &Context) -> String {
    let mut words = vec!["outgate run".to_owned()];
    if let Some(manager) = registry::with_command(name) {
        words.push(format!("--registry {}", manager.name));
    }
    if profiles::exists(name, context) {
        words.push(format!("--profile {name}"));
    }
    let path = context.variable("PATH").unwrap_or_default();
    words.push(match script::real_program(name, path) {
        Some(program) => format!("-- {}", program.display()),
        None => format!("-- {name} (not installed)"),
    });
    words.join(" ")
}

/// A shim that the shell does not find first protects nothing, and the user would not notice.
fn advise_on_path(names: &[String], folder: &Path) {
    // The context's `PATH` has lost the shims' folder.
    let path = std::env::var_os("PATH").unwrap_or_default();
    let comes_first = |name: &String| {
        let first: Option<PathBuf> = script::programs(name, &path).next();
        first.is_some_and(|program| script::is_shim(&program))
    };
    if !names.iter().all(comes_first) {
        say(format_args!(
            "the shims have no effect until {} comes first on your PATH; end your shell's \
             start-up file with:\n  export PATH=\"$(outgate shim path):$PATH\"",
            folder.display()
        ));
    }
}

fn check_name(name: &str) -> Result<()> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.+".contains(c);
    ensure!(
        name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.chars().all(is_plain),
        "{name:?} is no program's name; give one such as npm, without a folder"
    );
    ensure!(name != "outgate", "outgate cannot stand in for itself");
    Ok(())
}
