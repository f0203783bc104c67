//! One module for each command. Each `main` returns the exit status.

pub(super) mod bridge;
#[cfg(target_os = "linux")]
pub(super) mod cache;
pub(super) mod check;
#[cfg(target_os = "linux")]
pub(super) mod doctor;
mod lines;
pub(super) mod manual;
pub(super) mod policy;
#[cfg(target_os = "linux")]
pub(super) mod report;
#[cfg(target_os = "linux")]
pub(super) mod run;
pub(super) mod serve;
#[cfg(target_os = "linux")]
pub(super) mod setup;
#[cfg(target_os = "linux")]
pub(super) mod shim;
mod signals;
#[cfg(target_os = "linux")]
pub(super) mod snapshots;
#[cfg(target_os = "linux")]
pub(super) mod trust;

use anyhow::Result;
use outgate_matcher::Policy;

use crate::config::{Compiler, Moment, add_registry_hosts};
use crate::context::Context;
use crate::settings::{Settings, Sources};

/// The configuration of a command that runs no session of its own.
struct Loaded {
    settings: Settings,
    policy: Policy,
    compiler: Compiler,
}

fn load(sources: &Sources, context: &Context) -> Result<Loaded> {
    let mut settings = Settings::load(sources, context)?;
    let context = &settings.in_project(context)?;
    add_registries(&mut settings, context)?;
    add_registry_hosts(&mut settings, |own| add_registries(own, context))?;
    let mut compiler = Compiler::default();
    let policy = compiler.compile_and_warn(&settings, context, Moment::Start)?;
    Ok(Loaded {
        settings,
        policy,
        compiler,
    })
}

#[cfg(target_os = "linux")]
fn add_registries(settings: &mut Settings, context: &Context) -> Result<()> {
    use crate::session::{JobControl, discover_registries};
    let context = settings.in_project(context)?;
    discover_registries(settings, &context, JobControl::WhileRunning)
}

#[cfg(not(target_os = "linux"))]
fn add_registries(settings: &mut Settings, context: &Context) -> Result<()> {
    crate::config::stored::add_hosts(settings, context, |_, _| {
        anyhow::bail!("discovery needs the sandbox, and so Linux; name the hosts with --allow")
    })
}
