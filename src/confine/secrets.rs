//! The credential stores that are hidden by default.

use outgate_sandbox::{Access, Layout, Rank};

use crate::places;

/// Both the default place and any that a variable moves it to are hidden.
const STORES: &[&str] = &[
    // Keys and key stores
    "~/.ssh",
    "~/.gnupg|$GNUPGHOME",
    "~/.password-store|$PASSWORD_STORE_DIR",
    "$XDG_DATA_HOME/keyrings",
    "$XDG_CONFIG_HOME/op",
    "$XDG_CONFIG_HOME/sops",
    "~/.vault-token",
    // Clouds and containers
    "~/.aws|$AWS_SHARED_CREDENTIALS_FILE",
    "~/.azure|$AZURE_CONFIG_DIR",
    "$XDG_CONFIG_HOME/gcloud|$CLOUDSDK_CONFIG|$GOOGLE_APPLICATION_CREDENTIALS",
    "$XDG_CONFIG_HOME/doctl",
    "$XDG_CONFIG_HOME/rclone",
    "~/.oci|~/.s3cfg|~/.boto",
    "~/.kube|$KUBECONFIG",
    "~/.docker|$DOCKER_CONFIG",
    "$XDG_CONFIG_HOME/containers/auth.json",
    "~/.terraform.d/credentials.tfrc.json",
    // Git, its hosts, and databases
    "~/.git-credentials|$XDG_CONFIG_HOME/git/credentials",
    "~/.netrc|$NETRC",
    "$XDG_CONFIG_HOME/gh|$GH_CONFIG_DIR|$XDG_CONFIG_HOME/hub|$XDG_CONFIG_HOME/glab-cli",
    "~/.pgpass|~/.my.cnf",
    // Registries whose files hold little but tokens
    "~/.pypirc",
    "~/.gem/credentials|$XDG_DATA_HOME/gem/credentials|~/.bundle/config",
    "~/.m2/settings-security.xml",
    "$XDG_CONFIG_HOME/pypoetry/auth.toml|$XDG_DATA_HOME/uv/credentials",
    "$XDG_CONFIG_HOME/composer/auth.json",
    "$XDG_CACHE_HOME/huggingface/token|$XDG_CACHE_HOME/huggingface/stored_tokens|$HF_HOME/token",
    // Agents' logins, browsers' profiles and shells' histories
    "~/.codex/auth.json|$CODEX_HOME/auth.json|~/.claude/.credentials.json",
    "~/.mozilla|$XDG_CONFIG_HOME/google-chrome|$XDG_CONFIG_HOME/chromium",
    "~/.bash_history|~/.zsh_history",
];

pub(super) fn hide_stores(layout: &mut Layout) {
    // Changing `HOME` does not move the secrets in the account's real home.
    let account = nix::unistd::User::from_uid(nix::unistd::getuid())
        .ok()
        .flatten()
        .map(|user| user.dir);
    let mut homes = vec![std::env::home_dir(), account];
    homes.dedup();
    let alternatives = || STORES.iter().flat_map(|store| store.split('|'));
    for store in homes
        .iter()
        .flat_map(|home| alternatives().flat_map(|place| places::expand(place, home.as_deref())))
    {
        layout.rule(&store, Access::DenyRead, Rank::Default);
        // Dotfile managers link each key in from a folder of their own.
        let entries = layout
            .exists(&store)
            .then(|| store.read_dir().ok())
            .flatten()
            .into_iter()
            .flatten()
            .flatten();
        for link in entries.filter(|entry| {
            entry.file_type().is_ok_and(|kind| kind.is_symlink()) && entry.path().is_file()
        }) {
            if homes.iter().flatten().any(|home| {
                outgate_sandbox::resolve(&link.path())
                    .path
                    .starts_with(home)
            }) {
                layout.rule(&link.path(), Access::DenyRead, Rank::Default);
            }
        }
    }
}
