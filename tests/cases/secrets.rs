//! Secrets in the user's files and variables.

use crate::lab::*;

/// The variables that a command sees under `flags`, when outgate is started with a few more.
fn variables_inside(flags: &str) -> String {
    let mut command = outgate(&format!("run {flags} -- /usr/bin/env"));
    command.env("A_TOKEN", "1");
    command.env("OTHER", "2");
    command.env("PIP_INDEX_URL", "https://u:p@a.example.com");
    Ran::of(&mut command).ok().out
}

#[test]
fn credential_stores_are_hidden_until_asked_for() {
    at_each_level(|_| {
        for (store, refused) in [
            (".ssh/id_ed25519", Refused::NotFound),
            (".aws/credentials", Refused::NotFound),
            (".netrc", Refused::Hidden),
            (".cache/huggingface/token", Refused::Hidden),
        ] {
            write(format!("{HOME}/{store}"), "dummy");
            let script = format!("grep dummy ~/{store}");
            closed("", &script, refused);
            run(&format!("--read ~/{store}"), &script).ok();
        }
    });
}

#[test]
fn npms_settings_stay_without_their_tokens() {
    at_each_level(|_| {
        let settings = "@a:registry=https://u:dummy@a.example.com/\r\n\
            //a.example.com/:_authToken=dummy\r\n";
        write("/srv/home/.npmrc", settings);
        closed("", "grep dummy ~/.npmrc", Refused::Hidden);
        run("", "cat ~/.npmrc").says(0, &["@a:registry=https://a.example.com/"]);
    });
}

#[test]
fn cargos_token_is_hidden() {
    at_each_level(|_| {
        let settings = "[registry]\ntoken = \"dummy\"\n";
        write("/srv/home/.cargo/credentials.toml", settings);
        closed("", "grep dummy ~/.cargo/credentials.toml", Refused::Hidden);
    });
}

#[test]
fn mavens_settings_stay_without_their_passwords() {
    at_each_level(|_| {
        let settings =
            "<settings><server><id>a</id><password>\ndummy</password></server></settings>";
        write("/srv/home/.m2/settings.xml", settings);
        closed("", "grep dummy ~/.m2/settings.xml", Refused::Hidden);
        run("", "cat ~/.m2/settings.xml").says(0, &["<id>a</id></server>"]);
    });
}

#[test]
fn gradles_keys_and_passwords_are_hidden() {
    at_each_level(|_| {
        let settings = "gpr.key=dummy\nrepoPass = dummy\n";
        write("/srv/home/.gradle/gradle.properties", settings);
        let script = "grep dummy ~/.gradle/gradle.properties";
        closed("", script, Refused::Hidden);
    });
}

#[test]
fn a_secret_that_appears_or_is_replaced_during_the_run_stays_hidden() {
    at_each_level(|_| {
        write("/srv/home/.config/git/credentials", "old\n");
        let script = "
            touch started
            until test -e go; do sleep 0.05; done
            cat ~/.config/git/credentials ~/.config/gh/hosts.yml";
        let command = std::thread::spawn(|| run("", script));
        eventually("the command has started", || exists("started"));

        write("/srv/home/.config/gh/hosts.yml", "dummy\n");
        write("/srv/home/.config/new", "dummy\n");
        sh("mv ~/.config/new ~/.config/git/credentials").ok();
        write("go", "");

        let inside = command.join().unwrap();
        inside.says(1, &["hosts.yml: "]);
        inside.never_says("dummy");
        assert_eq!(sh(script).ok().out, "dummy\ndummy\n");
    });
}

#[test]
fn a_variable_named_like_a_secret_is_dropped_until_asked_for() {
    at_each_level(|_| {
        let variables = variables_inside("");
        assert_lacks(&variables, "A_TOKEN");
        assert_contains(&variables, "OTHER=2");
        assert_contains(&variables_inside("--env A_TOKEN"), "A_TOKEN=1");
    });
}

#[test]
fn the_core_environment_keeps_roots_and_registries_without_their_passwords() {
    at_each_level(|_| {
        write("core.toml", "[environment]\ninherit = \"core\"\n");
        let variables = variables_inside("--config core.toml");
        assert_lacks(&variables, "OTHER");
        assert_contains(&variables, "SSL_CERT_FILE");
        assert_contains(&variables, "PIP_INDEX_URL=https://a.example.com");
    });
}

#[test]
fn an_ordinary_home_gives_no_warning() {
    at_each_level(|_| {
        write("/srv/home/.npmrc", "//a.example.com/:_authToken=dummy\n");
        write("/srv/home/.netrc", "machine a.example.com password dummy\n");
        assert_eq!(run("", "true").ok().err, "");
    });
}

#[test]
fn settings_that_do_not_parse_are_hidden_with_a_warning() {
    at_each_level(|_| {
        write("/srv/home/.bunfig.toml", "[install\ntoken = 'dummy'\n");
        closed("", "grep dummy ~/.bunfig.toml", Refused::Hidden);
        run("", "true").says(0, &[".bunfig.toml is hidden", "line 1 is not valid TOML"]);
    });
}

#[test]
fn a_pipe_in_place_of_settings_does_not_hold_the_start_up() {
    at_each_level(|_| {
        sh("mkfifo ~/.npmrc").ok();
        run("", "true").says(0, &["not a regular file"]);
    });
}

#[test]
fn a_variable_that_is_not_utf_8_loses_its_login() {
    at_each_level(|_| {
        for name in ["PIP_INDEX_URL", "GIT_CONFIG_PARAMETERS"] {
            let set = format!(r"{name}=$(printf 'https://u:dummy@a.example.com/\351')");
            sh(&format!("{set} printenv {name}")).says(0, &["dummy"]);
            let inside = sh(&format!("{set} outgate run -- printenv {name}"));
            assert_eq!(inside.out, "https://a.example.com/\u{fffd}\n");
        }
    });
}

#[test]
fn a_store_of_the_users_that_cannot_be_listed_stops_the_run() {
    at_each_level(|_| {
        write("/srv/home/dotfiles/key", "dummy");
        sh("mkdir ~/.ssh && ln -s ~/dotfiles/key ~/.ssh/key").ok();
        closed("", "grep dummy ~/dotfiles/key", Refused::Hidden);
        sh("chmod 100 ~/.ssh").ok();
        let without = "-dac_override,-dac_read_search";
        let sets =
            format!("--inh-caps {without} --ambient-caps {without} --bounding-set {without}");
        sh(&format!("setpriv {sets} outgate run -- true")).says(125, &["cannot list", ".ssh"]);
    });
}

#[test]
fn tokens_in_the_accounts_home_are_left_out_while_home_names_another() {
    test(|_| {
        let user = rustix::process::getuid().as_raw();
        write(
            "/srv/passwd",
            format!("me:x:{user}:0::/srv/account:/bin/sh\n"),
        );
        rustix::mount::mount_bind("/srv/passwd", "/etc/passwd").unwrap();
        let settings = "fund=false\n//npm.example.com/:_authToken=hunter2\n";
        write("/srv/account/.npmrc", settings);
        let script = "cat /srv/account/.npmrc";
        assert_eq!(run("--allow npm.example.com", script).out, "fund=false\n");
        assert_eq!(run("--read /srv/account/.npmrc", script).out, settings);
    });
}

#[test]
fn a_login_in_the_machines_settings_is_hidden() {
    at_each_level(|_| {
        let login = "machine a.example.com login me password dummy\n";
        let flags = rustix::mount::MountFlags::empty();
        rustix::mount::mount("lab", "/etc", "tmpfs", flags, None).unwrap();
        write("/etc/apt/auth.conf.d/a.conf", login);
        let script = "grep dummy /etc/apt/auth.conf.d/a.conf";
        closed("", script, Refused::NotFound);
    });
}
