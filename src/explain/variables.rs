//! The variables that the command did not get. Their values are never shown.

use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use super::{Refusal, RefusalKind, Scene, flags, warnings};
use crate::confine::{self, Dropped};
use crate::registry::looks_secret;

const AGENT_VARIABLE: &str = "SSH_AUTH_SOCK";
const SECRET: &str = "it looks like a secret";

/// Nothing shows which of them the command looked for, so all are named.
pub(super) fn dropped(scene: &Scene) -> Vec<Refusal> {
    let mut refusals = Vec::new();
    for name in scene.context.variables().keys() {
        // Another proxy is out of reach, whatever a variable says.
        let is_about_a_proxy = name
            .to_ascii_lowercase()
            .as_encoded_bytes()
            .ends_with(b"proxy");
        if !scene.rules.variables.contains_key(name) && !is_about_a_proxy {
            refusals.push(explain(&name.to_string_lossy(), scene));
        }
    }
    refusals.sort_by_key(|refusal| refusal.warning.is_none());
    refusals
}

fn explain(name: &str, scene: &Scene) -> Refusal {
    let refusal = |reason| Refusal::new(RefusalKind::Variable, name, reason);
    let (reason, is_secret) = match confine::why_dropped(name, &scene.settings) {
        Dropped::Excluded => {
            return refusal("the policy's `exclude` names it, so no flag keeps it");
        }
        Dropped::NotInherited => ("the policy does not inherit it", looks_secret(name)),
        Dropped::Secret => ("dropped", true),
    };
    let mut refusal = refusal(reason);
    refusal.warning = is_secret.then(|| SECRET.to_owned());
    let Some(value) = scene.context.variable(name) else {
        return refusal;
    };
    if !name.contains(char::is_whitespace) {
        refusal.fix = flags::spell("--env", name);
    }
    // The variable is of no use without its socket.
    if name == AGENT_VARIABLE && is_socket(Path::new(value)) && scene.settings.locks.paths.is_none()
    {
        refusal.fix = Some(format!("--env {name} --socket \"${name}\""));
        refusal.warning = Some(warnings::AGENT.to_owned());
    }
    refusal
}

fn is_socket(path: &Path) -> bool {
    let found = path.metadata();
    found.is_ok_and(|found| found.file_type().is_socket())
}
