//! The credential stores that are hidden by default.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use outgate_sandbox::{Access, PathRules, Rank, resolve};
use rustix::io::Errno;

use super::listings::Listings;
use crate::context::{Context, account_home};
use crate::registry::{self, Manager};

/// Both the default place and any that a variable moves it to are hidden. Each package
/// manager's description adds its own stores.
const STORES: &[&str] = &[
    // Keys and key stores
    "~/.ssh",
    "~/.gnupg|$GNUPGHOME",
    "~/.password-store|$PASSWORD_STORE_DIR",
    "$XDG_DATA_HOME/keyrings",
    "$XDG_CONFIG_HOME/op",
    "$XDG_CONFIG_HOME/sops",
    "~/.vault-token",
    "$XDG_DATA_HOME/kwalletd|$XDG_DATA_HOME/python_keyring|~/.pki/nssdb|$XDG_DATA_HOME/pki/nssdb",
    "$XDG_CONFIG_HOME/age|$SOPS_AGE_KEY_FILE|$XDG_DATA_HOME/gopass|~/.op",
    "$XDG_CONFIG_HOME/Bitwarden|$XDG_CONFIG_HOME/Bitwarden CLI|$XDG_CONFIG_HOME/1Password",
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
    "~/.terraform.d/credentials.tfrc.json|~/.terraformrc|~/.pulumi/credentials.json",
    "$REGISTRY_AUTH_FILE|~/.dockercfg|$XDG_CONFIG_HOME/helm/registry/config.json",
    "$AWS_WEB_IDENTITY_TOKEN_FILE|~/.gsutil|~/.aliyun|~/.mc/config.json|~/.databrickscfg",
    "$XDG_CONFIG_HOME/hcloud|$XDG_CONFIG_HOME/scw|$XDG_CONFIG_HOME/linode-cli",
    "$XDG_CONFIG_HOME/openstack|$XDG_CONFIG_HOME/argocd|~/.cloudflared|~/.fly/config.yml",
    "$XDG_CONFIG_HOME/.wrangler/config|$XDG_CONFIG_HOME/netlify/config.json",
    "$XDG_DATA_HOME/com.vercel.cli/auth.json|$XDG_CONFIG_HOME/configstore/firebase-tools.json",
    // Git, its hosts, and databases
    "~/.git-credentials|$XDG_CONFIG_HOME/git/credentials",
    "~/.authinfo|$XDG_CONFIG_HOME/tea|~/.subversion/auth|~/.gcm/store",
    "$XDG_CONFIG_HOME/gh|$GH_CONFIG_DIR|$XDG_CONFIG_HOME/hub|$XDG_CONFIG_HOME/glab-cli",
    "~/.pgpass|$PGPASSFILE|~/.my.cnf|~/.mylogin.cnf",
    // Registries whose files hold little but tokens
    "~/.pypirc",
    "~/.gem/credentials|$XDG_DATA_HOME/gem/credentials",
    "$XDG_CONFIG_HOME/composer/auth.json|~/.composer/auth.json|$COMPOSER_HOME/auth.json",
    "~/.rattler/credentials.json|~/.sbt/.credentials|~/.ivy2/.credentials|~/.jfrog",
    "~/.hex/hex.config|$XDG_CONFIG_HOME/dart/pub-tokens.json|~/.kaggle",
    "$XDG_CACHE_HOME/huggingface/token|$XDG_CACHE_HOME/huggingface/stored_tokens|$HF_HOME/token",
    // Agents' logins, browsers' profiles and shells' histories
    "~/.codex/auth.json|$CODEX_HOME/auth.json",
    "~/.claude/.credentials.json|$CLAUDE_CONFIG_DIR/.credentials.json",
    "~/.gemini/oauth_creds.json|$XDG_CONFIG_HOME/github-copilot|$XDG_DATA_HOME/opencode/auth.json",
    "~/.mozilla|$XDG_CONFIG_HOME/google-chrome|$XDG_CONFIG_HOME/chromium",
    "$XDG_CONFIG_HOME/mozilla|$XDG_CONFIG_HOME/BraveSoftware|$XDG_CONFIG_HOME/microsoft-edge",
    "$XDG_CONFIG_HOME/vivaldi|$XDG_CONFIG_HOME/opera|~/.thunderbird",
    "~/snap/firefox|~/snap/chromium|~/.var/app/org.mozilla.firefox|~/.var/app/com.google.Chrome",
    "~/.bash_history|~/.zsh_history|$XDG_DATA_HOME/fish/fish_history|$XDG_DATA_HOME/atuin",
    "~/.psql_history|~/.mysql_history",
];

const MACHINES_SETTINGS: &str = "/etc";

/// `shown` are the real paths of the managers' stores that the command sees with placeholders.
pub(super) fn hide_stores(
    context: &Context,
    shown: &[PathBuf],
    paths: &mut PathRules,
) -> Result<()> {
    // Changing `HOME` does not move the secrets in the account's real home.
    let account_home = account_home();
    let mut homes = vec![context.home(), account_home.as_deref()];
    homes.dedup();
    let mut managers_places: Vec<_> = registry::all().flat_map(Manager::stores).collect();
    managers_places.sort_unstable();
    managers_places.dedup();

    let is_in_a_home = |path: &Path| homes.iter().flatten().any(|home| path.starts_with(home));
    let is_shown = |store: &Path| {
        shown
            .iter()
            .any(|file| file.starts_with(resolve(store).path))
    };
    for &home in &homes {
        let mut stores = Vec::new();
        for place in STORES {
            stores.extend(context.all_paths_for_home(place, home));
        }
        for place in &managers_places {
            let own = context.all_paths_for_home(place, home).into_iter();
            stores.extend(own.filter(|store| !is_shown(store)));
        }
        let listings = home.filter(|home| home.is_absolute()).map(Listings::of);
        for store in stores {
            // Hiding one path there takes a rule or a mount for each of its hundreds of neighbours.
            if store.starts_with(MACHINES_SETTINGS) && holds_nothing(&store) {
                continue;
            }
            paths.access(&store, Access::DenyRead, Rank::Default);
            if listings.as_ref().is_some_and(|home| home.lack(&store)) {
                continue;
            }
            let links = links_to_files(&store).with_context(|| {
                format!(
                    "cannot list {}, and so cannot hide what it links to",
                    store.display()
                )
            })?;
            // Dotfile managers link each key in from a folder of their own.
            for link in links {
                if is_in_a_home(&resolve(&link).path) {
                    paths.access(link, Access::DenyRead, Rank::Default);
                }
            }
        }
    }
    Ok(())
}

/// The credential stores that `path` lies in or holds, whether they exist or not.
pub(crate) fn stores_touched_by(path: &Path, context: &Context) -> Vec<PathBuf> {
    let path = resolve(path).path;
    let mut stores = Vec::new();
    let managers_places = registry::all().flat_map(Manager::stores);
    for place in STORES.iter().copied().chain(managers_places) {
        for store in context.all_paths(place) {
            let real_store = resolve(&store).path;
            let overlaps = path.starts_with(&real_store) || real_store.starts_with(&path);
            if overlaps && !stores.contains(&store) {
                stores.push(store);
            }
        }
    }
    stores
}

fn holds_nothing(store: &Path) -> bool {
    match store.read_dir() {
        Ok(mut entries) => entries.next().is_none(),
        Err(error) => error.kind() == io::ErrorKind::NotFound,
    }
}

/// A link whose target cannot be looked at counts as one to a file.
fn links_to_files(store: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = match store.read_dir() {
        Ok(entries) => entries,
        Err(error) if cannot_hold_the_users_links(store, &error) => return Ok(Vec::new()),
        Err(error) if has_lost_its_server(&error) => {
            let store = store.display();
            tracing::warn!("{store} does not answer, so any file that it links to stays visible");
            return Ok(Vec::new());
        }
        Err(error) => return Err(error),
    };
    let mut links = Vec::new();
    for entry in entries {
        let entry = entry?;
        if !entry.file_type()?.is_symlink() {
            continue;
        }
        let may_be_a_file = match entry.path().metadata() {
            Ok(target) => target.is_file(),
            Err(error) => error.kind() == io::ErrorKind::PermissionDenied,
        };
        if may_be_a_file {
            links.push(entry.path());
        }
    }
    Ok(links)
}

/// A dead network mount must not stop every run.
fn has_lost_its_server(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::NOTCONN | Errno::STALE | Errno::HOSTDOWN)
    )
}

/// `error` is why `store` could not be listed.
fn cannot_hold_the_users_links(store: &Path, error: &io::Error) -> bool {
    match Errno::from_io_error(error) {
        Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::NAMETOOLONG) => true,
        // `sudo docker` leaves a store of root's in the home. The user has put nothing in that.
        Some(Errno::ACCESS) => {
            let user = rustix::process::getuid().as_raw();
            let closed = store.ancestors().find_map(|folder| folder.metadata().ok());
            closed.is_some_and(|folder| folder.uid() != user)
        }
        _ => false,
    }
}
