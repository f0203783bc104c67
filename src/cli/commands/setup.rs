//! `outgate setup`: lets this one binary use user namespaces where AppArmor restricts them.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context as _, Result, bail, ensure};
use outgate_sandbox::Machine;

use crate::cli::flags::Setup;
use crate::files;
use crate::output::standard_output::show;

const PROFILE: &str = "/etc/apparmor.d/outgate";
/// Only a file that starts with this line is replaced or removed.
const MARK: &str = "# Written by `outgate setup`. `outgate setup --undo` removes it.\n";
/// Root's `PATH` plays no part.
const PARSER_FOLDERS: &str = "/usr/sbin:/sbin";

pub(in crate::cli) fn main(arguments: &Setup) -> Result<u8> {
    let message = if arguments.undo { undo()? } else { install()? };
    show(&message)?;
    Ok(0)
}

fn install() -> Result<String> {
    if !Machine::inspect().apparmor_restricts_namespaces() {
        return Ok(
            "Nothing to set up: AppArmor does not restrict user namespaces here. \
                   `outgate doctor` says what this machine gets."
                .to_owned(),
        );
    }
    let program = std::env::current_exe().context("cannot find this program")?;
    let profile = profile_for(&program)?;
    require_root()?;
    warn_if_replaceable(&program)?;
    let earlier = own_profile()?;

    write_profile(&profile)?;
    if let Err(error) = run_parser("--replace") {
        match earlier {
            Some(earlier) => write_profile(&earlier)?,
            None => std::fs::remove_file(PROFILE)?,
        }
        return Err(error.context("nothing was changed"));
    }
    Ok(format!(
        "{} may now make user namespaces. Its profile is {PROFILE}.",
        program.display()
    ))
}

fn undo() -> Result<String> {
    if own_profile()?.is_none() {
        return Ok(format!("Nothing to undo: there is no {PROFILE}."));
    }
    require_root()?;
    let unloaded = run_parser("--remove");
    std::fs::remove_file(PROFILE).with_context(|| format!("cannot remove {PROFILE}"))?;
    if let Err(error) = unloaded {
        tracing::warn!("the profile may stay loaded until the next boot: {error:#}");
    }
    Ok(format!("Removed {PROFILE}."))
}

/// AppArmor reads the path as a pattern, so one with special characters could cover other programs.
fn profile_for(program: &Path) -> Result<String> {
    let is_plain = |c: char| c.is_alphanumeric() || "/._-+ ".contains(c);
    let Some(path) = program.to_str().filter(|path| path.chars().all(is_plain)) else {
        bail!("AppArmor cannot name {program:?}; install outgate in /usr/local/bin");
    };
    Ok(format!(
        "{MARK}abi <abi/4.0>,\n\
         include <tunables/global>\n\n\
         profile outgate \"{path}\" flags=(unconfined) {{\n  userns,\n}}\n"
    ))
}

fn require_root() -> Result<()> {
    let is_root = rustix::process::geteuid().is_root();
    ensure!(
        is_root,
        "only root can change {PROFILE}; run this with sudo"
    );
    Ok(())
}

/// The profile goes by path. Whoever can put another program there gets its permission too.
fn warn_if_replaceable(program: &Path) -> Result<()> {
    const WRITABLE_BY_OTHERS: u32 = 0o022;
    for step in program.ancestors() {
        let metadata = step.metadata()?;
        if metadata.uid() != 0 || metadata.mode() & WRITABLE_BY_OTHERS != 0 {
            tracing::warn!(
                "users other than root can change {step:?}, and so can give any program this \
                 permission; a copy in /usr/local/bin avoids that"
            );
            break;
        }
    }
    Ok(())
}

fn own_profile() -> Result<Option<String>> {
    match std::fs::read_to_string(PROFILE) {
        Ok(profile) if profile.starts_with(MARK) => Ok(Some(profile)),
        Ok(_) => bail!("{PROFILE} was not written by `outgate setup`; move it away first"),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error).with_context(|| format!("cannot read {PROFILE}")),
    }
}

/// AppArmor loads every file of its folder at boot, so none may be half written.
fn write_profile(profile: &str) -> Result<()> {
    files::replace(Path::new(PROFILE), profile.as_bytes(), 0o644)
        .with_context(|| format!("cannot write {PROFILE}"))
}

fn run_parser(action: &str) -> Result<()> {
    let mut parser = Command::new("apparmor_parser");
    parser.env_clear().env("PATH", PARSER_FOLDERS);
    parser.args([action, "--skip-cache", PROFILE]);
    let output = parser.output().context("cannot run apparmor_parser")?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "apparmor_parser failed: {}",
        complaint.trim()
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_that_apparmor_would_read_as_a_pattern_is_refused() {
        for path in [
            "/opt/*/outgate",
            "/opt/{a,b}",
            "/opt/\"x",
            "/opt/a\nb",
            "/opt/@{HOME}",
        ] {
            assert!(profile_for(Path::new(path)).is_err(), "{path}");
        }
        assert!(profile_for(Path::new("/opt/my tools/outgate-0.1")).is_ok());
    }
}
