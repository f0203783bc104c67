//! `outgate schema`, `outgate completions` and `outgate man`.

use std::io;
use std::path::Path;

use anyhow::{Context as _, Result};
use clap::CommandFactory;

use crate::cli::flags::Cli;
use crate::config;
use crate::output::standard_output;

pub(in crate::cli) fn schema() -> Result<u8> {
    standard_output::write(config::SCHEMA)?;
    Ok(0)
}

pub(in crate::cli) fn completions(shell: clap_complete::Shell) -> Result<u8> {
    // The generator panics if a write fails, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "outgate", &mut script);
    standard_output::write(script)?;
    Ok(0)
}

pub(in crate::cli) fn pages(folder: Option<&Path>) -> Result<u8> {
    match folder {
        Some(folder) => {
            write_pages(folder).with_context(|| format!("cannot write to {}", folder.display()))?;
        }
        None => {
            let mut page = Vec::new();
            clap_mangen::Man::new(Cli::command()).render(&mut page)?;
            standard_output::write(page)?;
        }
    }
    Ok(0)
}

fn write_pages(folder: &Path) -> io::Result<()> {
    std::fs::create_dir_all(folder)?;
    clap_mangen::generate_to(Cli::command(), folder)
}
