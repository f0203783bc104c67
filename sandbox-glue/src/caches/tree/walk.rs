//! Goes through a tree without recursion, so that its depth cannot overflow the stack.

use std::ffi::OsStr;
use std::io;

use rustix::fs::Stat;

use super::{Cursor, Pace};

/// Where a walk goes after an entry.
pub(super) enum Next {
    /// The visitor has entered the folder, and its entries come next.
    Inside,
    /// The next entry of the same folder comes next.
    Beside,
}

pub(super) trait Visitor {
    /// The position in the tree that is gone through.
    fn cursor(&self) -> &Cursor;

    fn visit(&mut self, name: &OsStr, found: &Stat, pace: &mut Pace) -> io::Result<Next>;

    /// Leaves a folder that `visit` entered, after its last entry.
    fn leave(&mut self) -> io::Result<()>;
}

/// Shows `visitor` everything under its present folder.
pub(super) fn walk(visitor: &mut impl Visitor, pace: &mut Pace) -> io::Result<()> {
    let mut names = visitor.cursor().names()?;
    let mut names_above = Vec::new();
    loop {
        let Some(name) = names.pop() else {
            let Some(rest) = names_above.pop() else {
                return Ok(());
            };
            names = rest;
            visitor.leave()?;
            continue;
        };
        pace.step()?;
        let Some(found) = visitor.cursor().look(&name)? else {
            continue;
        };
        if let Next::Inside = visitor.visit(&name, &found, pace)? {
            names_above.push(names);
            names = visitor.cursor().names()?;
        }
    }
}
