//! Asks the linker to put the functions that every start runs side by side.
//!
//! The kernel maps a program's code in blocks of 64 KiB or more. If those functions were spread over
//! the whole program, each would cost a page fault and bring in neighbours that never run.
//!
//! `cargo bench --bench layout` records the list. A name that no longer exists is ignored, so an old
//! list costs some memory and nothing else.

use std::error::Error;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// Patterns for the functions' symbols, one to a line, in groups that a blank line separates.
const LIST: &str = "packaging/layout.txt";
/// With 0 in this variable there is no script. That is for a linker that the trial here cannot see.
const SWITCH: &str = "OUTGATE_LAYOUT";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={LIST}");
    println!("cargo::rerun-if-env-changed={SWITCH}");
    let is_off = env::var_os(SWITCH).is_some_and(|value| value == "0");
    if is_off || env::var("PROFILE")? != "release" || env::var("CARGO_CFG_TARGET_OS")? != "linux" {
        return Ok(());
    }
    let folder = PathBuf::from(env::var_os("OUT_DIR").ok_or("cargo has set no OUT_DIR")?);
    let script = folder.join("layout.ld");
    fs::write(&script, linker_script(&fs::read_to_string(LIST)?)?)?;

    let argument = format!("-T{}", script.display());
    if links_with(&argument, &folder)? {
        println!("cargo::rustc-link-arg-bins={argument}");
    }
    Ok(())
}

/// The script adds one section to the linker's usual layout. The groups follow each other in it.
fn linker_script(list: &str) -> Result<String, std::fmt::Error> {
    let lines: Vec<_> = list.lines().map(str::trim).collect();
    // A linker that refuses the script may quote this line.
    let mut script = format!("SECTIONS {{ /* {SWITCH}=0 builds without this script. */\n");
    writeln!(script, ".text.start : {{")?;
    for group in lines.split(|line| line.is_empty()) {
        if group.is_empty() {
            continue;
        }
        writeln!(script, "*(")?;
        for symbol in group {
            // Each function has a section that is named after it.
            writeln!(script, ".text.{symbol} .text.unlikely.{symbol}")?;
        }
        writeln!(script, ")")?;
    }
    writeln!(script, "}} }} INSERT BEFORE .text;")?;
    Ok(script)
}

/// GNU ld and lld take such a script. gold and mold refuse it, and must still build outgate.
fn links_with(argument: &str, folder: &Path) -> Result<bool, Box<dyn Error>> {
    let source = folder.join("empty.rs");
    fs::write(&source, "fn main() {}")?;

    let mut rustc = Command::new(env::var("RUSTC")?);
    rustc.arg(source).arg("--out-dir").arg(folder);
    rustc.arg(format!("--target={}", env::var("TARGET")?));
    rustc.arg(format!("-Clink-arg={argument}"));
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    rustc.args(env::var("CARGO_ENCODED_RUSTFLAGS")?.split_terminator('\x1f'));
    Ok(rustc.output()?.status.success())
}
