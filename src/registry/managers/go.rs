//! Go's modules.

use super::netrc::NETRC;
use crate::registry::format::Format;
use crate::registry::{Manager, Role};

pub(super) const GO: Manager = Manager {
    name: "go",
    manifests: &["go.mod"],
    lockfiles: &["go.work"],
    settings: &[("$GOENV|$XDG_CONFIG_HOME/go/env", Format::GoEnv)],
    logins: &[NETRC],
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
    // In spite of its name, this is a registry.
    role: |setting| (setting.key() == "GOPROXY").then_some(Role::Registry),
    caches: &["$GOPATH/pkg|~/go/pkg", "$GOMODCACHE"],
    programs: &["$GOBIN/*"],
    ask: "go env GOPROXY",
    trial: "GOPATH=$PWD/go GOMODCACHE=$PWD/go/mod go mod download rsc.io/quote@v1.5.2",
    // These two modules are large. curl stops at the head of the answer, and follows no redirect.
    storage_probe: Some(
        r#"command -v curl >/dev/null || exit 127
        registry=$(go env GOPROXY | tr ',|' '\n\n' | grep -m 1 '^http') || exit 0
        for module in k8s.io/kubernetes/@v/v1.28.0 golang.org/toolchain/@v/v0.0.1-go1.21.0.linux-amd64; do
        curl -q --silent --netrc-optional --max-time 10 --max-filesize 4096 --output /dev/null \
            --write-out '%{redirect_url}\n' "${registry%/}/$module.zip"; done; true"#,
    ),
    ..Manager::DEFAULT
};
