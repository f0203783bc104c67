//! What outgate knows about each package manager. It names no host.

/// One package manager. Paths are places, as [`Context::all_paths`](crate::Context) reads them.
#[derive(Debug)]
pub(crate) struct Manager {
    pub(crate) name: &'static str,
    /// Its user-level and system-level settings: files, or folders of files.
    pub(super) settings: &'static [&'static str],
    /// The prefixes of the variables that it reads.
    pub(super) variables: &'static [&'static str],
    /// The folders that it writes to, beside the XDG cache.
    pub(crate) caches: &'static [&'static str],
    /// Its caches outside the home, which get a layer only when `--registry` names it.
    pub(crate) system_caches: &'static [&'static str],
    /// Caches that must look empty for the trial, where no option moves them.
    pub(crate) cold: &'static [&'static str],
    /// A shell script that prints the URLs in its settings.
    pub(crate) ask: &'static str,
    /// A shell script that fetches one tiny package, and runs none of its code.
    pub(crate) trial: &'static str,
    /// The paths where it reads with a POST.
    pub(crate) download_posts: &'static [&'static str],
}

const NONE: Manager = Manager {
    name: "",
    settings: &[],
    variables: &[],
    caches: &[],
    system_caches: &[],
    cold: &[],
    ask: "",
    trial: "",
    download_posts: &[],
};
const NPMRC: &str = "$NPM_CONFIG_USERCONFIG|$npm_config_userconfig|~/.npmrc|/etc/npmrc|/usr/etc/npmrc|/usr/local/etc/npmrc";
const NPM_AUDIT: &[&str] = &[
    "/**/-/npm/v1/security/advisories/bulk",
    "/**/-/npm/v1/security/audits/quick",
    "/**/-/npm/v1/security/audits",
];

pub(super) const MANAGERS: &[Manager] = &[
    Manager {
        name: "npm",
        settings: &[NPMRC],
        variables: &["npm_config_"],
        caches: &["$NPM_CONFIG_CACHE|$npm_config_cache|~/.npm"],
        ask: r#"npm config get registry && { npm config list | grep -E '^@[^ ]+:registry = '; true; }"#,
        trial: "npm pack is-number --ignore-scripts --cache \"$PWD/cache\"",
        download_posts: NPM_AUDIT,
        ..NONE
    },
    Manager {
        name: "pnpm",
        settings: &[NPMRC, "$XDG_CONFIG_HOME/pnpm/rc"],
        variables: &["npm_config_", "PNPM_"],
        caches: &["$PNPM_HOME|$XDG_DATA_HOME/pnpm"],
        ask: r#"pnpm config get registry && { pnpm config list | grep -E '^ *"?@[^ ]+:registry'; true; }"#,
        trial: "echo {} >package.json && pnpm add is-number --ignore-scripts --store-dir store --config.cache-dir=cache",
        download_posts: NPM_AUDIT,
        ..NONE
    },
    Manager {
        name: "yarn",
        // Yarn 1 takes /usr/local/share for root's home.
        settings: &[NPMRC, "~/.yarnrc|~/.yarnrc.yml|/usr/local/share/.yarnrc|/usr/local/share/.npmrc"],
        variables: &["npm_config_", "YARN_"],
        caches: &[
            "$YARN_CACHE_FOLDER",
            "$YARN_GLOBAL_FOLDER",
            "~/.yarn",
            "$XDG_DATA_HOME/yarn",
        ],
        system_caches: &["/usr/local/share/.cache/yarn"],
        ask: r#"version=$(yarn --version) && case $version in
            1.*) yarn config list | sed -n "s/^ *'@[^ ]*:registry'//p" ;;
            *) yarn config get npmRegistryServer &&
                { yarn config get npmScopes --json | grep -o '"npmRegistryServer":"[^"]*"'; true; } ;;
            esac"#,
        trial: r#"echo {} >package.json && case $(yarn --version) in
            1.*) yarn add is-number --ignore-scripts --non-interactive --cache-folder cache ;;
            *) YARN_ENABLE_TELEMETRY=0 YARN_GLOBAL_FOLDER=$PWD/global YARN_CACHE_FOLDER=$PWD/cache \
                yarn add is-number --mode=skip-build ;;
            esac"#,
        download_posts: NPM_AUDIT,
        ..NONE
    },
    Manager {
        name: "pip",
        settings: &[
            "$PIP_CONFIG_FILE|$XDG_CONFIG_HOME/pip/pip.conf|~/.pip/pip.conf|/etc/pip.conf|/etc/xdg/pip/pip.conf",
        ],
        variables: &["PIP_"],
        caches: &["$PIP_CACHE_DIR"],
        ask: r#"pip() { command pip "$@" 2>/dev/null || python3 -m pip "$@"; }
            pip config list >all && { grep -E 'index-url|find-links' all; true; }"#,
        // A wheel in a local folder would hide the host that the index keeps its files on.
        trial: r#"command -v pip || pip() { python3 -m pip "$@"; }
            mkdir none && PIP_FIND_LINKS=none PIP_REQUIRE_VIRTUALENV=0 PIP_REQUIRE_HASHES=0 \
            pip download --no-deps --no-cache-dir --only-binary :all: six"#,
        ..NONE
    },
    Manager {
        name: "uv",
        settings: &["$UV_CONFIG_FILE|$XDG_CONFIG_HOME/uv/uv.toml|/etc/uv/uv.toml"],
        variables: &["UV_"],
        caches: &["$UV_CACHE_DIR"],
        ask: r#"uv --version && { env | grep -E '^UV_[A-Z_]*INDEX'
            grep -hE '^ *(extra-)?(index-)?url *=' "${UV_CONFIG_FILE:-${XDG_CONFIG_HOME:-$HOME/.config}/uv/uv.toml}"; true; }"#,
        trial: "uv pip install --target site --no-deps --no-cache --only-binary :all: six",
        ..NONE
    },
    Manager {
        name: "cargo",
        settings: &[
            "$CARGO_HOME/config.toml|~/.cargo/config.toml|$CARGO_HOME/config|~/.cargo/config",
            "$CARGO_HOME/credentials.toml|~/.cargo/credentials.toml|$CARGO_HOME/credentials|~/.cargo/credentials",
        ],
        variables: &["CARGO_REGISTR", "CARGO_HOME", "CARGO_HTTP_", "CARGO_NET_", "RUSTUP_"],
        caches: &["$CARGO_HOME|~/.cargo"],
        cold: &["$CARGO_HOME/registry|~/.cargo/registry"],
        ask: r#"cargo --version && { env | grep -E '^CARGO_REGISTRIES_.*_INDEX='
            grep -hE '^[^#]*\b(index|registry) *= *"' "${CARGO_HOME:-$HOME/.cargo}"/config*; true; }"#,
        trial: r#"mkdir src && : >src/lib.rs && printf '[package]\nname="trial"\nversion="0.0.0"\n[dependencies]\nitoa="1"\n' >Cargo.toml &&
            cargo fetch"#,
        ..NONE
    },
    Manager {
        name: "go",
        settings: &["$GOENV|$XDG_CONFIG_HOME/go/env"],
        variables: &[
            "GOPROXY",
            "GOSUMDB",
            "GONOSUM",
            "GONOPROXY",
            "GOPRIVATE",
            "GOFLAGS",
            "GOPATH",
            "GOMODCACHE",
            "GOROOT",
        ],
        caches: &["$GOPATH/pkg|~/go/pkg", "$GOMODCACHE"],
        ask: "go env GOPROXY",
        trial: "GOPATH=$PWD/go GOMODCACHE=$PWD/go/mod go mod download rsc.io/quote@v1.5.2",
        ..NONE
    },
    Manager {
        name: "maven",
        settings: &["~/.m2/settings.xml|/etc/maven/settings.xml"],
        variables: &["MAVEN_"],
        caches: &["~/.m2"],
        // The stock file has examples in comments, and blocks plain HTTP with a mirror at 0.0.0.0.
        ask: r#"command -v mvn && { tr '\n<' ' \n' <"$HOME/.m2/settings.xml" |
            awk '/^!--/ { comment = 1 } /-->/ { comment = 0 } !comment && /^url>/' | grep -vF //0.0.0.0; true; }"#,
        // Resolving a parent needs no plugin.
        trial:
            "echo '<project><modelVersion>4.0.0</modelVersion><artifactId>trial</artifactId><packaging>pom</packaging>
            <parent><groupId>org.sonatype.oss</groupId><artifactId>oss-parent</artifactId><version>7</version></parent>
            </project>' >pom.xml && mvn --batch-mode -Dmaven.repo.local=\"$PWD/repository\" validate",
        ..NONE
    },
    Manager {
        name: "gradle",
        settings: &[
            "$GRADLE_USER_HOME/gradle.properties|~/.gradle/gradle.properties",
            "$GRADLE_USER_HOME/init.gradle|~/.gradle/init.gradle|$GRADLE_USER_HOME/init.d|~/.gradle/init.d",
        ],
        variables: &["GRADLE_"],
        caches: &["$GRADLE_USER_HOME|~/.gradle"],
        cold: &["$GRADLE_USER_HOME/caches|~/.gradle/caches"],
        ask: "command -v gradle",
        trial: "echo 'repositories { mavenCentral() }; configurations { trial }
            dependencies { trial \"org.sonatype.oss:oss-parent:7@pom\" }
            task fetch { doLast { configurations.trial.resolve() } }' >build.gradle && : >settings.gradle &&
            gradle --no-daemon fetch",
        ..NONE
    },
    Manager {
        name: "gem",
        settings: &["$GEMRC|~/.gemrc|$XDG_CONFIG_HOME/gem/gemrc|/etc/gemrc"],
        variables: &["GEM"],
        caches: &["~/.gem", "$XDG_DATA_HOME/gem"],
        ask: "gem sources --list",
        trial: "GEM_SPEC_CACHE=$PWD/specs gem fetch ruby2_keywords && ls ./*.gem",
        ..NONE
    },
    Manager {
        name: "apt",
        settings: &["/etc/apt/sources.list|/etc/apt/sources.list.d"],
        variables: &["APT_CONFIG"],
        system_caches: &["/var/cache/apt", "/var/lib/apt/lists"],
        ask: "apt-get --print-uris update",
        // Each source's release file shows where it redirects to.
        trial: r#"fetch() { /usr/lib/apt/apt-helper -o APT::Sandbox::User="$(id -un)" download-file "$1" "$(mktemp -u)"; }
            for url in $(apt-get --print-uris update | sed -n "s/^'\(http.*\)InRelease'.*/\1/p"); do
            fetch "${url}InRelease" || fetch "${url}Release" || exit; done"#,
        ..NONE
    },
    Manager {
        name: "conda",
        settings: &["$CONDARC|~/.condarc|$XDG_CONFIG_HOME/conda/.condarc|~/.conda/.condarc|/etc/conda/.condarc"],
        variables: &["CONDA"],
        caches: &["~/.conda", "$CONDA_PKGS_DIRS"],
        ask: "conda info >all && sed -n '/channel URLs/,/package cache/p' all",
        trial: "CONDA_PKGS_DIRS=$PWD/packages conda create --yes --quiet --download-only --no-deps --prefix \"$PWD/env\" tzdata",
        ..NONE
    },
];
