//! Files, secrets and caches.

use std::path::Path;

use crate::lab::*;

#[test]
fn each_mode_writes_what_it_says() {
    test(|_| {
        run("", "mkdir a b && touch a/f && mv a/f b/ && touch /tmp/x /dev/shm/x && echo out >/dev/stdout").ok();
        closed("", "touch ~/probe");
        closed("", "chmod 600 ~/.gitconfig");
        closed("--mode read-only", "touch probe");
        run("--mode read-only --write b", "touch b/g /tmp/x").ok();
        run("--mode full-access", "touch ~/other").ok();
        run("", "ls -A /tmp /dev/shm | grep -c x").says(1, &["0"]);
        closed("", "test -e /dev/kmsg -o -e /dev/fuse");
        run("--device /dev/kmsg", "test -c /dev/kmsg").ok();
    });
}

#[test]
fn the_more_specific_path_wins_and_deny_wins_a_tie() {
    test(|_| {
        for file in [
            "notes/a",
            "notes/open/b",
            "deep/er/.env",
            "/srv/home/notes/c",
        ] {
            write(file, "text");
        }
        let flags = "--deny-read notes --read notes/open --deny-read **/.env --deny-read ~/notes --read ~/notes";
        run(flags, "grep text notes/open/b").ok();
        for file in ["notes/a", "deep/er/.env", "~/notes/c"] {
            closed(flags, &format!("grep text {file}"));
        }
        closed("--deny-write deep/er/.env", "mv deep/er deep/moved");
        run(
            "--deny-read / --read /usr --read /etc",
            "test -e notes/a && test ! -e /srv/ca.pem",
        )
        .ok();
    });
}

#[test]
fn protected_folders_stay_closed_and_commits_can_be_allowed() {
    test(|_| {
        sh("git init -q && mkdir -p ../claude node_modules/.claude && ln -s ../claude .claude")
            .ok();
        closed("", "touch .git/hooks/pre-commit");
        closed("", "mv .git moved && mv moved .git");
        closed("", "ln -sfn /srv/claude .claude");
        run("", "touch node_modules/.claude/x && mkdir .codex").says(0, &[".codex\" appeared"]);
        run(
            "--write .git",
            "touch f && git add f && git commit -qm inside",
        )
        .ok();
        closed("--write .git", "touch .git/hooks/post-commit");
        closed("--write .git", "git config core.pager x");

        sh("git config core.hooksPath hooks && mkdir hooks lib && touch lib/.git && git config -f .gitmodules submodule.l.path lib").ok();
        closed("", "touch hooks/pre-commit");
        closed("", "echo >lib/.git");
        run("--write .git", "echo ../hooks >.git/commondir").says(0, &["commondir"]);
        sh("git worktree add -q ../linked").ok();
        std::env::set_current_dir("../linked").unwrap();
        closed("", "git commit -q --allow-empty -m linked");
        run("--write .git", "git commit -q --allow-empty -m linked").ok();
        closed("--write .git", "touch ../project/.git/hooks/pre-push");
    });
}

#[test]
fn what_the_project_planted_opens_nothing() {
    test(|_| {
        sh("git init -q ../victim && echo 'gitdir: ../victim/.git' >.git && ln -s ~ out").ok();
        run("--write .git", "true").says(125, &["points back"]);
        run("--write out", "true").says(125, &["planted"]);
        sh("ln -s ~/.gitconfig net.log").ok();
        run("--log net.log", "true").says(125, &["planted"]);
        closed("--mode full-access", "echo >~/.config/outgate/policy.toml");
        write("policy.toml", "[network.domains]\n\"*\" = \"allow\"\n");
        run("", "curl -sf www.example.com").says(22, &["blocked 1"]);
        run("--config policy.toml", "curl -sf www.example.com").ok();
        closed("--config policy.toml --log log", "echo >>policy.toml");
        closed("--config policy.toml --log log", "rm log");
    });
}

#[test]
fn a_project_under_tmp_works() {
    test(|_| {
        let project = tempfile::tempdir_in("/tmp").unwrap();
        let neighbour = tempfile::NamedTempFile::new_in("/tmp").unwrap();
        std::env::set_current_dir(&project).unwrap();
        run("", "touch made").ok();
        closed("", &format!("test -e {}", neighbour.path().display()));
        assert!(Path::new("made").exists());
    });
}

#[test]
fn secrets_are_hidden_until_asked_for() {
    test(|_| {
        for store in [
            ".ssh/id_ed25519",
            ".aws/credentials",
            ".netrc",
            ".cache/huggingface/token",
        ] {
            write(format!("{HOME}/{store}"), "dummy");
            closed("", &format!("grep dummy ~/{store}"));
            run(
                &format!("--read ~/{store}"),
                &format!("grep dummy ~/{store}"),
            )
            .ok();
        }
        write(
            "/srv/home/.npmrc",
            "@a:registry=https://u:dummy@a.example.com/\r\n//a.example.com/:_authToken=dummy\r\n",
        );
        write(
            "/srv/home/.cargo/credentials.toml",
            "[registry]\ntoken = \"dummy\"\n",
        );
        closed("", "grep dummy ~/.npmrc ~/.cargo/credentials.toml");
        write(
            "/srv/home/.m2/settings.xml",
            "<settings><server><id>a</id><password>\ndummy</password></server></settings>",
        );
        write(
            "/srv/home/.gradle/gradle.properties",
            "gpr.key=dummy\nrepoPass = dummy\n",
        );
        closed(
            "",
            "grep dummy ~/.m2/settings.xml ~/.gradle/gradle.properties",
        );
        run("", "cat ~/.m2/settings.xml").says(0, &["<id>a</id></server>"]);
        run("", "cat ~/.npmrc").says(0, &["@a:registry=https://a.example.com/"]);

        let env = |flags: &str| {
            sh(&format!(
                "A_TOKEN=1 OTHER=2 PIP_INDEX_URL=https://u:p@a.example.com outgate run {flags} -- /usr/bin/env"
            ))
            .ok()
            .out
        };
        assert!(
            !env("").contains("A_TOKEN")
                && env("").contains("OTHER=2")
                && env("--env A_TOKEN").contains("A_TOKEN=1")
        );
        write("core.toml", "[environment]\ninherit = \"core\"\n");
        let core = env("--config core.toml");
        assert!(
            !core.contains("OTHER")
                && core.contains("SSL_CERT_FILE")
                && core.contains("URL=https://a.example.com")
        );
    });
}

#[test]
fn a_secret_that_appears_or_is_replaced_during_the_run_stays_hidden() {
    test(|_| {
        sh("mkdir -p ~/.config/git && echo old >~/.config/git/credentials").ok();
        let inside = "touch started; until test -e go; do sleep 0.05; done; cat ~/.config/git/credentials ~/.config/gh/hosts.yml";
        let outside = "until test -e started; do sleep 0.05; done; cd ~/.config; mkdir gh; echo dummy | tee gh/hosts.yml >new; mv new git/credentials";
        let ran = sh(&format!(
            "({outside}; touch /srv/project/go) & outgate run -- sh -c '{inside}'"
        ));
        assert!(ran.code == 1 && !ran.out.contains("dummy"), "{}", ran.out);
        assert_eq!(read("/srv/home/.config/git/credentials"), "dummy\n");
    });
}

#[test]
fn caches_are_warm_and_their_writes_stay_with_the_project() {
    test(|_| {
        write("/srv/home/.cache/pip/warm", "warm");
        run("", "grep warm ~/.cache/pip/warm && echo poison | tee ~/.cache/pip/warm ~/.npm/new ~/.cargo/new").ok();
        write("/srv/home/.pyenv/shims/pip", "");
        run("", "test -w ~/.pyenv/shims").ok();
        run(
            "",
            "grep poison ~/.cache/pip/warm && grep poison ~/.npm/new",
        )
        .ok();
        assert!(
            read("/srv/home/.cache/pip/warm") == "warm" && !Path::new("/srv/home/.npm").exists()
        );
        sh("mkdir ../other && cd ../other && outgate run -- sh -c 'grep warm ~/.cache/pip/warm && ! grep -rs poison ~'").ok();
        let each = "outgate run -- sh -c \"echo $n >~/.cache/mine; touch $n; until test -e 1 -a -e 2; do sleep 0.05; done; cat ~/.cache/mine\"";
        assert_eq!(
            sh(&format!(
                "for n in 1 2; do {each} >out$n & done; wait; cat out1 out2"
            ))
            .out,
            "1\n2\n"
        );
    });
}
