//! Finds the narrowest flags for a refused path, and tries them on a plan before it suggests them.

use std::path::{Path, PathBuf};

use outgate_sandbox::{Access, CheckedPlan, Effect, Purpose, Rank, resolve};

use super::causes::Cause;
use super::flags::{relative, shortened, spell_path};
use super::ledger::Line;
use super::machine::{self, Case};
use super::{Refusal, RefusalKind, Scene, warnings};
use crate::output::printable;
use crate::settings::Mode;

const TERMINALS: &str = "/dev/pts";

/// A flag that names a path.
#[derive(Clone)]
struct Opening {
    flag: &'static str,
    path: PathBuf,
    effect: Effect,
}

/// Gives `None` if the line turns out to be no refusal.
pub(super) fn advise(line: &Line, scene: &Scene) -> Option<Refusal> {
    let case = &line.first;
    // The command's own servers have ended by now, so this also leaves their sockets out.
    if case.kind == RefusalKind::Socket && !machine::is_served(&case.path) {
        return None;
    }
    let cause = &line.zone.cause;
    let subject = shortened(&case.path, &scene.rules.directory);
    let mut refusal = Refusal::new(case.kind, &subject.to_string_lossy(), cause.describe());
    refusal.count = line.count;
    if cause.has_no_flag() {
        return Some(refusal);
    }
    // At the level `landlock`, the command's own folders in a protected one are gone by now.
    let target = line.target.ancestors().find(|step| step.exists())?;
    match fix_for(line, target, scene) {
        Ok(fix) => {
            refusal.fix = Some(fix);
            let warning = warnings::about_path(case, target, cause, scene);
            refusal.warning = warning.as_deref().map(printable);
        }
        Err(obstacle) => refusal.reason = printable(&format!("{}; {obstacle}", cause.describe())),
    }
    Some(refusal)
}

/// The error says why there is no flag.
fn fix_for(line: &Line, target: &Path, scene: &Scene) -> Result<String, String> {
    let here = &scene.rules.directory;
    if let Some(origin) = &scene.settings.locks.paths {
        return Err(format!(
            "the administrator lets no flag open a path ({origin})"
        ));
    }
    let mut flags = Vec::new();
    if line.zone.cause == Cause::GitHistory {
        // A linked worktree's pointer counts only at the top of a writable folder.
        let work_tree = target.parent().unwrap_or(target);
        if target.is_file() && work_tree != scene.project {
            flags.push(spell_path("--project", &relative(work_tree, here)));
        }
        let path = if here.starts_with(work_tree) {
            relative(target, here)
        } else {
            shortened(target, here)
        };
        flags.push(spell_path("--write", &path));
    } else {
        for opening in working_openings(&line.first, target, scene)? {
            flags.push(if is_the_real_project(&opening, scene) {
                spell_path("--project", &relative(&opening.path, here))
            } else {
                spell_path(opening.flag, &shortened(&opening.path, here))
            });
        }
    }
    let flags: Option<Vec<_>> = flags.into_iter().collect();
    Ok(flags.ok_or("its name cannot be given in a flag")?.join(" "))
}

fn working_openings(case: &Case, target: &Path, scene: &Scene) -> Result<Vec<Opening>, String> {
    // A flag opens what a link leads to. The link itself shows only with its folder.
    let folders = case.hidden_links.iter().filter_map(|link| link.parent());
    let mut openings: Vec<_> = folders
        .map(|folder| Opening::of(RefusalKind::Read, folder))
        .collect();
    openings.dedup_by(|one, other| one.path == other.path);
    if !openings.is_empty() && would_allow(&openings, case, scene) == Some(true) {
        return Ok(openings);
    }
    openings.push(Opening::of(case.kind, target));
    match would_allow(&openings, case, scene) {
        Some(true) => Ok(openings),
        None if !scene.has_mounts() && case.kind == RefusalKind::Write => {
            let advice = match case.purpose {
                Purpose::Create => "; make the path first, and give that to --write",
                _ => "",
            };
            Err(format!(
                "at this level, no folder that holds a secret can be opened{advice}"
            ))
        }
        _ => Err("no flag opens it".to_owned()),
    }
}

/// Gives `None` if no sandbox could be built with these flags.
fn would_allow(openings: &[Opening], case: &Case, scene: &Scene) -> Option<bool> {
    let mut rules = scene.rules.clone();
    for opening in openings {
        // A run makes its state folder wherever the command could, and only a mount can hide that.
        if opening.writes() && !scene.has_mounts() && holds_the_state_folder(&opening.path, scene) {
            return None;
        }
        rules.paths.add(&opening.path, opening.effect.clone());
    }
    let plan = CheckedPlan::at(scene.level, Vec::new(), rules, scene.context.kernel()).ok()?;
    let allows = |purpose, path: &Path| plan.view().allows(purpose, path, scene.level);
    let mut links = case.hidden_links.iter();
    Some(allows(case.purpose, &case.path) && links.all(|link| allows(Purpose::Look, link)))
}

fn holds_the_state_folder(folder: &Path, scene: &Scene) -> bool {
    let all = scene.context.possible_state_folders();
    all.iter()
        .any(|state| resolve(state).path.starts_with(folder))
}

/// A build that is started in `src` writes to the folder above.
fn is_the_real_project(opening: &Opening, scene: &Scene) -> bool {
    let folder = &opening.path;
    let repository = scene.repository.as_ref();
    let is_in_work_tree = repository.is_some_and(|found| folder.starts_with(&found.work_tree));
    let is_close = is_in_work_tree || scene.project.parent() == Some(folder);
    let is_above = scene.project.starts_with(folder) && *folder != scene.project;
    let can_move =
        scene.settings.mode != Some(Mode::ReadOnly) && scene.settings.locks.project.is_none();
    opening.writes() && can_move && is_above && is_close && !scene.is_wide(folder)
}

impl Opening {
    fn writes(&self) -> bool {
        self.effect == Effect::Access(Access::Write, Rank::User)
    }

    fn of(kind: RefusalKind, path: &Path) -> Self {
        // A terminal gets another number each time.
        let is_terminal = kind == RefusalKind::Device && path.starts_with(TERMINALS);
        let path = if is_terminal {
            Path::new(TERMINALS)
        } else {
            path
        };
        let (flag, effect) = match kind {
            RefusalKind::Write => ("--write", Effect::Access(Access::Write, Rank::User)),
            RefusalKind::Socket => ("--socket", Effect::Socket),
            RefusalKind::Device => ("--device", Effect::Device(path.to_owned())),
            _ => ("--read", Effect::Access(Access::Read, Rank::User)),
        };
        Self {
            flag,
            path: path.to_owned(),
            effect,
        }
    }
}
