//! Goes through a tree without recursion, so that its depth cannot overflow the stack.

use std::ffi::OsStr;
use std::io;

use rustix::fs::Stat;

use super::{Cursor, Pace};

pub(super) enum Next {
    /// The job has entered the folder, and its entries come next.
    Inside,
    Beside,
}

pub(super) trait Job {
    /// The position in the tree that is gone through.
    fn cursor(&self) -> &Cursor;

    fn visit(&mut self, name: &OsStr, found: &Stat, pace: &mut Pace) -> io::Result<Next>;

    /// Leaves a folder that `visit` entered, after its last entry.
    fn leave(&mut self) -> io::Result<()>;
}

/// Shows `job` everything under its present folder.
pub(super) fn walk(job: &mut impl Job, pace: &mut Pace) -> io::Result<()> {
    let mut names = job.cursor().names()?;
    let mut names_above = Vec::new();
    loop {
        let Some(name) = names.pop() else {
            let Some(rest) = names_above.pop() else {
                return Ok(());
            };
            names = rest;
            job.leave()?;
            continue;
        };
        pace.step()?;
        let Some(found) = job.cursor().look(&name)? else {
            continue;
        };
        if let Next::Inside = job.visit(&name, &found, pace)? {
            names_above.push(names);
            names = job.cursor().names()?;
        }
    }
}
