//! The credential stores that are hidden by default.

use std::path::{Path, PathBuf};

use outgate_sandbox::{Access, PathRules, Rank, resolve};

use crate::context::{Context, account_home};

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

pub(super) fn hide_stores(context: &Context, paths: &mut PathRules) {
    // Changing `HOME` does not move the secrets in the account's real home.
    let account_home = account_home();
    let mut homes = vec![context.home(), account_home.as_deref()];
    homes.dedup();
    let is_in_a_home = |path: &Path| homes.iter().flatten().any(|home| path.starts_with(home));
    for &home in &homes {
        for place in STORES {
            for store in context.all_paths_for_home(place, home) {
                // Dotfile managers link each key in from a folder of their own.
                for link in links_to_files(&store) {
                    if is_in_a_home(&resolve(&link).path) {
                        paths.access(link, Access::DenyRead, Rank::Default);
                    }
                }
                paths.access(store, Access::DenyRead, Rank::Default);
            }
        }
    }
}

fn links_to_files(folder: &Path) -> Vec<PathBuf> {
    let Ok(entries) = folder.read_dir() else {
        return Vec::new();
    };
    entries
        .flatten()
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()))
        .map(|entry| entry.path())
        .filter(|link| link.is_file())
        .collect()
}
