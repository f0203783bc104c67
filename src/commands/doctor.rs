//! `outgate doctor`: builds a real sandbox with no command in it, and reports how far that got.

use std::io::{self, Write};

use anyhow::Result;
use outgate_matcher::Policy;
use outgate_sandbox::{Machine, Sandbox, Signals, Stage};

use crate::config::Settings;
use crate::confine::Confinement;
use crate::places;
use crate::report::printable;

const STAGES: [(Stage, &str); 6] = [
    (
        Stage::Namespaces,
        "user, network, PID, IPC and mount namespaces",
    ),
    (Stage::Network, "loopback and listeners inside"),
    (Stage::Files, "mounts"),
    (Stage::Proc, "a private /proc"),
    (Stage::Landlock, "Landlock"),
    (Stage::Seccomp, "seccomp, and no capabilities"),
];

/// What is lacking below each Landlock version.
const LANDLOCK_LIMITS: [(u32, &str); 2] = [
    (
        2,
        "the command cannot move files between folders before Landlock 2 (Linux 5.19)",
    ),
    (
        9,
        "before Landlock 9 the command can make Unix socket pairs but no other Unix socket, and --socket is refused",
    ),
];

pub(crate) fn main() -> Result<u8> {
    let (machine, signals) = (Machine::inspect(), Signals::hold()?);
    let (settings, policy) = (Settings::default(), Policy::from_rules([])?);
    let (plan, _) = Confinement::new(&settings, &policy)?.plan(Vec::new(), true)?;
    let mut notes = Vec::new();
    let outcome = Sandbox::begin(None).and_then(|mut sandbox| {
        let _listeners = sandbox.build(&plan, || ())?;
        notes.extend_from_slice(sandbox.notices());
        sandbox.run(&signals, || ())
    });

    let mut lines = vec![format!(
        "Linux {}.{}, Landlock {}",
        machine.kernel.0, machine.kernel.1, plan.landlock_abi
    )];
    let reached = STAGES.iter().take_while(|(stage, _)| {
        outcome
            .as_ref()
            .err()
            .is_none_or(|error| *stage < error.stage())
    });
    lines.extend(reached.map(|(_, feature)| format!("ok       {feature}")));
    match &outcome {
        Err(error) => lines.extend(
            [format!("missing  {error}"), String::new()]
                .into_iter()
                .chain(machine.advice(error)),
        ),
        Ok(_) => {
            lines.extend(
                notes
                    .is_empty()
                    .then(|| "ok       capture of direct connections, and cache layers".to_owned()),
            );
            let limits = LANDLOCK_LIMITS
                .iter()
                .filter(|(version, _)| plan.landlock_abi < *version)
                .map(|(_, limit)| *limit);
            lines.extend(
                notes
                    .iter()
                    .map(String::as_str)
                    .chain(limits)
                    .map(|note| format!("limited  {note}")),
            );
            lines.push("\n`outgate run` works here.".to_owned());
        }
    }
    lines.extend(
        plan.layer_store
            .map(|store| format!("This folder's cache layers: {}", store.display())),
    );
    lines.extend(places::state().map(|state| {
        format!(
            "Discovered registries: {}",
            state.join("registries").display()
        )
    }));
    lines
        .join("\n")
        .lines()
        .try_for_each(|line| writeln!(io::stdout(), "{}", printable(line)))?;
    Ok(outcome.is_err().into())
}
