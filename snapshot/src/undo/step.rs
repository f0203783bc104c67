//! The plan of an undo: a tree of steps, which `plan` makes and `apply` carries out.

use crate::tree::Entry;

/// What to do at one name.
#[derive(Debug)]
pub(super) struct Step {
    pub(super) name: Box<[u8]>,
    pub(super) action: Action,
}

#[derive(Debug)]
pub(super) enum Action {
    /// Puts `wanted` in the place of `found`. Neither is a folder.
    Put { wanted: Entry, found: Option<Entry> },
    /// Removes what is not a folder.
    Remove(Entry),
    /// Makes a folder like `wanted` in the place of `found`, which is not a folder.
    MakeFolder {
        wanted: Entry,
        found: Option<Entry>,
        inside: Vec<Step>,
    },
    /// Works in a folder that exists.
    Enter { inside: Vec<Step>, then: Then },
    /// Takes these steps in the same folder.
    Several(Vec<Step>),
}

/// What happens to a folder once the work in it is done.
#[derive(Debug)]
pub(super) enum Then {
    Keep,
    SetMode(u32),
    Remove,
    /// It is removed, and this takes its place.
    Replace(Entry),
    /// It gets this name, and the entry takes its place.
    MoveAside(Box<[u8]>, Entry),
}

impl Step {
    pub(super) fn frees_its_name(&self) -> bool {
        match &self.action {
            Action::Enter { then, .. } => matches!(then, Then::Remove),
            action => matches!(action, Action::Remove(_)),
        }
    }
}

/// Dropping deep steps by recursion would overflow the caller's stack.
impl Drop for Step {
    fn drop(&mut self) {
        let mut waiting = self.action.take_steps();
        while let Some(mut step) = waiting.pop() {
            waiting.extend(step.action.take_steps());
        }
    }
}

impl Action {
    fn take_steps(&mut self) -> Vec<Step> {
        match self {
            Self::MakeFolder { inside, .. }
            | Self::Enter { inside, .. }
            | Self::Several(inside) => std::mem::take(inside),
            Self::Put { .. } | Self::Remove(_) => Vec::new(),
        }
    }
}
