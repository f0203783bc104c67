//! Discovery, with a stand-in for npm that keeps its index and its files on two hosts.

use crate::lab::*;

const NPM: &str = r#"#!/bin/sh
registry=$(cat .npmrc "$HOME/.npmrc" 2>/dev/null | sed -n 's/^registry=//p' | head -n 1)
case $2 in
get) echo "$registry" ;;
list) echo '@corp:registry = "https://scoped.example.com/"' ;;
*) curl -sf "$registry" && curl -sf https://private.example.com/file ;;
esac
"#;

#[test]
fn discovery_asks_the_users_manager_and_never_the_project() {
    test(|lab| {
        write("/srv/bin/npm", NPM);
        write("bin/npm", "#!/bin/sh\necho https://planted.example.com/\n");
        write(".npmrc", "registry=https://planted.example.com/\n");
        write("/srv/home/.npmrc", "registry=https://npm.example.com/\n");
        sh("chmod +x /srv/bin/npm bin/npm && /srv/bin/npm config get registry")
            .says(0, &["planted"]);
        let outgate = |words: &str| sh(&format!("PATH=$PWD/bin:/srv/bin:$PATH outgate {words}"));
        let check =
            "check --registry npm --resolve npm.example.com private.example.com scoped.example.com";
        outgate(check).says(
            0,
            &["npm.example.com:443, private.example.com:443 (private), scoped.example.com:443"],
        );
        outgate("check --registry npm planted.example.com").says(1, &["deny"]);
        assert_eq!(lab.hits().len(), 2, "the answer is kept");

        let stored = "~/.local/state/outgate/registries/npm.toml";
        closed("--mode full-access", &format!("echo >>{stored}"));
        let audit = "curl -sf -d x https://npm.example.com/-/npm/v1/security/advisories/bulk";
        outgate(&format!("run --registry npm --download-only -- {audit}"))
            .says(0, &["reached POST"]);
        outgate(&format!(
            "run --allow npm.example.com --download-only -- {audit}"
        ))
        .says(22, &["only downloads"]);
        write("/srv/home/.npmrc", "registry=https://moved.example.com/\n");
        outgate(check).says(1, &["moved.example.com:443", "deny npm.example.com"]);
    });
}
