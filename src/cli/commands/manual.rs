//! `outgate schema`, `outgate completions` and `outgate man`.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context as _, Result};
use clap::CommandFactory;

use crate::cli::flags::Cli;
use crate::config;

pub(in crate::cli) fn schema() -> Result<u8> {
    io::stdout().write_all(config::SCHEMA.as_bytes())?;
    Ok(0)
}

pub(in crate::cli) fn completions(shell: clap_complete::Shell) -> Result<u8> {
    // The generator panics if a write fails, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "outgate", &mut script);
    io::stdout().write_all(&script)?;
    Ok(0)
}

pub(in crate::cli) fn pages(folder: Option<&Path>) -> Result<u8> {
    match folder {
        Some(folder) => {
            write_pages(folder).with_context(|| format!("cannot write to {}", folder.display()))?;
        }
        None => clap_mangen::Man::new(Cli::command()).render(&mut io::stdout())?,
    }
    Ok(0)
}

fn write_pages(folder: &Path) -> io::Result<()> {
    std::fs::create_dir_all(folder)?;
    clap_mangen::generate_to(Cli::command(), folder)
}
