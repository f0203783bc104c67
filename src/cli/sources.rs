//! Turns flags into the plain data that settings are loaded from.

use outgate_matcher::Unlisted;

use super::flags::{IsolationFlag, ModeFlag, PolicyFlags, SandboxFlags, UnlistedFlag};
use crate::settings::{Isolation, IsolationChoice, Mode, Sources};

pub(super) fn from_flags(policy: &PolicyFlags, sandbox: &SandboxFlags) -> Sources {
    let policy = policy.clone();
    let sandbox = sandbox.clone();
    Sources {
        config: policy.config,
        profile: policy.profile,
        codex: policy.codex,
        claude: policy.claude,
        allow: policy.allow,
        allow_private: policy.allow_private,
        deny: policy.deny,
        registry: policy.registry,
        unlisted: policy.unlisted.map(Unlisted::from),
        ask_command: policy.ask_command,
        upstream_proxy: policy.upstream_proxy,
        vpn_range: policy.vpn_range,
        download_only: policy.download_only,
        min_age: policy.min_age,
        deny_package: policy.deny_package,
        locked: policy.locked,
        credential: policy.credential,
        log: policy.log,
        isolation: sandbox.isolation.map(IsolationChoice::from),
        mode: sandbox.mode.map(Mode::from),
        write: sandbox.write,
        deny_write: sandbox.deny_write,
        read: sandbox.read,
        deny_read: sandbox.deny_read,
        env: sandbox.env,
        socket: sandbox.socket,
        device: sandbox.device,
        project: sandbox.project,
        publish: sandbox.publish,
        no_capture: sandbox.no_capture,
        snapshot: sandbox.snapshot,
        explain: sandbox.output.explain,
        fail_on_block: sandbox.output.fail_on_block,
        report: sandbox.output.report,
        quiet: sandbox.output.quiet,
        has_no_project: false,
        may_have_clients: false,
        smokescreen: None,
    }
}

impl From<UnlistedFlag> for Unlisted {
    fn from(flag: UnlistedFlag) -> Self {
        match flag {
            UnlistedFlag::Deny => Self::Deny,
            UnlistedFlag::Report => Self::Report,
            UnlistedFlag::Ask => Self::Ask,
        }
    }
}

impl From<IsolationFlag> for IsolationChoice {
    fn from(flag: IsolationFlag) -> Self {
        match flag {
            IsolationFlag::Full => Self::Only(Isolation::Full),
            IsolationFlag::Namespaces => Self::Only(Isolation::Namespaces),
            IsolationFlag::Landlock => Self::Only(Isolation::Landlock),
            IsolationFlag::Best => Self::Best,
        }
    }
}

impl From<ModeFlag> for Mode {
    fn from(flag: ModeFlag) -> Self {
        match flag {
            ModeFlag::WorkspaceWrite => Self::WorkspaceWrite,
            ModeFlag::ReadOnly => Self::ReadOnly,
            ModeFlag::FullAccess => Self::FullAccess,
        }
    }
}
