//! The real npm, pip and cargo pick the release that is old enough, whatever they have cached.

use crate::lab::registry::{Ages, INDEX_HOST, Registry};
use crate::lab::tls::CA_CERTIFICATE;
use crate::lab::*;

const OLD_AND_NEW: Ages<'_> = &[("1.0.0", 400), ("1.1.0", 1)];
/// Discovery's trial fetches one such package.
const ONLY_OLD: Ages<'_> = &[("1.0.0", 400)];
const LEVELS: &[Level] = &[Level::Full, Level::Landlock];

/// Each script prints the version of the package `fresh` that it has installed.
struct Manager {
    name: &'static str,
    /// Starts from nothing but the caches, and resolves.
    resolve: &'static str,
    /// The lockfile that this writes, and the script that installs from it.
    locked: Option<(&'static str, &'static str)>,
}

/// Its scripts prefer what is cached, which is the hardest case.
fn npm() -> Manager {
    let registry = Registry::start();
    registry.npm("is-number", ONLY_OLD);
    registry.npm("fresh", OLD_AND_NEW);
    let settings = format!("registry={INDEX_HOST}/js/\ncafile={CA_CERTIFICATE}\nfetch-retries=0\n");
    write("/srv/home/.npmrc", settings);
    Manager {
        name: "npm",
        resolve: "rm -rf node_modules package-lock.json; echo {} >package.json
            npm install --prefer-offline --no-audit --no-update-notifier fresh >&2 &&
            grep version node_modules/fresh/package.json",
        locked: Some((
            "package-lock.json",
            "npm ci >&2 && grep version node_modules/fresh/package.json",
        )),
    }
}

fn pip() -> Manager {
    let registry = Registry::start();
    registry.pypi("six", ONLY_OLD);
    registry.pypi("fresh", OLD_AND_NEW);
    let settings = format!(
        "[global]\nindex-url = {INDEX_HOST}/py\ncert = {CA_CERTIFICATE}\nretries = 0\n\
         disable-pip-version-check = true\n"
    );
    write("/srv/home/.config/pip/pip.conf", settings);
    Manager {
        name: "pip",
        resolve: "rm -rf site; python3 -m pip install --target site fresh >&2 && ls site",
        locked: None,
    }
}

fn cargo() -> Manager {
    let registry = Registry::start();
    registry.cargo("itoa", ONLY_OLD);
    registry.cargo("fresh", OLD_AND_NEW);
    let folder = toolchain_folder();
    let script = format!(
        "#!/bin/sh\nPATH={}:$PATH exec cargo \"$@\"\n",
        folder.display()
    );
    write_program("/srv/bin/cargo", &script);
    let settings = format!(
        "source.crates-io.replace-with = 'lab'\nsource.lab.registry = 'sparse+{INDEX_HOST}/rs/'\n\
         http.cainfo = '{CA_CERTIFICATE}'\nnet.retry = 0\n"
    );
    write("/srv/home/.cargo/config.toml", settings);
    let manifest = "[package]\nname = 'app'\nedition = '2021'\n[dependencies]\nfresh = '1'\n";
    write("Cargo.toml", manifest);
    write("src/lib.rs", "");
    Manager {
        name: "cargo",
        resolve: "rm -f Cargo.lock; cargo tree",
        locked: Some(("Cargo.lock", "cargo tree --locked")),
    }
}

impl Manager {
    fn run(&self, flags: &str, script: &str) -> Ran {
        run(&format!("--registry {} {flags}", self.name), script)
    }

    #[track_caller]
    fn picks_the_older_release(&self) {
        let ran = self.run("--min-age 7d", self.resolve).ok();
        assert_contains(&ran.out, "1.0.0");
        assert_contains(&ran.err, "fresh@1.1.0  1 day old");
        assert_lacks(&ran.err, "exempt");
    }

    /// After an install that took the young release, nothing of it can be had under the rule.
    #[track_caller]
    fn is_not_helped_by_what_it_cached(&self, warming: &Ran) {
        assert!(warming.out.contains("1.1.0"), "{}", warming.err);
        if let Some((_, install)) = self.locked {
            let ran = self.run("--min-age 7d", install);
            assert_eq!(ran.out, "");
            assert_contains(
                &ran.err,
                &format!(r#"exempt = ["{}:fresh@1.1.0"]"#, self.name),
            );
        }
        self.picks_the_older_release();
    }

    fn with_a_cache_warmed_outside(&self) {
        self.is_not_helped_by_what_it_cached(&sh(self.resolve));
    }

    fn with_a_cache_warmed_without_the_rule(&self) {
        self.is_not_helped_by_what_it_cached(&self.run("", self.resolve));
    }

    fn installs_quietly_from_its_lockfile(&self) {
        let (lockfile, install) = self.locked.unwrap();
        self.run("", self.resolve).ok();
        let ran = self.run(&format!("--locked {lockfile}"), install).ok();
        assert_contains(&ran.out, "1.1.0");
        assert_lacks(&ran.err, "outgate");
    }
}

#[test]
fn npm_picks_the_older_release_with_a_cold_cache() {
    test(|_| npm().picks_the_older_release());
}

#[test]
fn npm_picks_it_with_a_cache_that_was_warmed_outside() {
    at_levels(LEVELS, |_| npm().with_a_cache_warmed_outside());
}

#[test]
fn npm_picks_it_with_a_cache_that_a_looser_run_warmed() {
    at_levels(LEVELS, |_| npm().with_a_cache_warmed_without_the_rule());
}

#[test]
fn a_plain_npm_ci_has_nothing_blocked_under_its_lockfile() {
    test(|_| npm().installs_quietly_from_its_lockfile());
}

#[test]
fn pip_picks_the_older_release_with_a_cold_cache() {
    test(|_| pip().picks_the_older_release());
}

#[test]
fn pip_picks_it_with_a_cache_that_was_warmed_outside() {
    at_levels(LEVELS, |_| pip().with_a_cache_warmed_outside());
}

#[test]
fn pip_picks_it_with_a_cache_that_a_looser_run_warmed() {
    at_levels(LEVELS, |_| pip().with_a_cache_warmed_without_the_rule());
}

#[test]
fn cargo_picks_the_older_release_with_a_cold_cache() {
    test(|_| cargo().picks_the_older_release());
}

#[test]
fn cargo_picks_it_with_a_cache_that_was_warmed_outside() {
    at_levels(LEVELS, |_| cargo().with_a_cache_warmed_outside());
}

#[test]
fn cargo_picks_it_with_a_cache_that_a_looser_run_warmed() {
    at_levels(LEVELS, |_| cargo().with_a_cache_warmed_without_the_rule());
}

#[test]
fn cargo_has_nothing_blocked_under_its_lockfile() {
    test(|_| cargo().installs_quietly_from_its_lockfile());
}
