//! A brokered token reaches only its host, and never the command.

use crate::lab::*;

const TOKEN: &str = "hunter2hunter2";
/// `me:` and the token, in Base64.
const BASIC: &str = "bWU6aHVudGVyMmh1bnRlcjI=";
const BROKERED: &str = "--credential T=pkg.example.com --log /srv/log";

const SEND_BEARER: &str = r#"curl -si -H "Authorization: Bearer $T""#;
const SEND_BASIC: &str = r#"curl -si -u "me:$T""#;
const SEND_NPM_TOKEN: &str = r#"curl -s -H "Authorization: Bearer $(cut -d= -f2 ~/.npmrc)""#;

/// Like [`run`], with [`TOKEN`] in outgate's variable `T`.
fn run_with_token(flags: &str, script: &str) -> Ran {
    let mut command = outgate(&format!("run --allow *.example.com {flags} -- sh -c"));
    command.arg(script).env("T", TOKEN);
    Ran::of(&mut command)
}

/// Gives npm, pip and cargo the token `hunter2`, each for a host of its own.
fn store_tokens() {
    let npm = "//pkg.example.com/:_authToken=hunter2\n";
    write("/srv/home/.npmrc", npm);
    let pip = "[global]\nindex-url = https://me:hunter2@pip.example.com/simple\n";
    write("/srv/home/.config/pip/pip.conf", pip);
    let cargo_index = "[registries.own]\nindex = \"sparse+https://cargo.example.com/\"\n";
    write("/srv/home/.cargo/config.toml", cargo_index);
    let cargo_token = "[registries.own]\ntoken = \"hunter2\"\n";
    write("/srv/home/.cargo/credentials.toml", cargo_token);
}

#[test]
fn the_placeholder_becomes_the_token_at_its_host() {
    at_each_level(|lab| {
        let script = format!(
            "{SEND_BEARER} https://pkg.example.com/
            {SEND_BASIC} https://pkg.example.com/"
        );
        run_with_token(BROKERED, &script).ok();
        let expected = [format!("Bearer {TOKEN}"), format!("Basic {BASIC}")];
        assert_eq!(lab.authorizations(), expected);
    });
}

#[test]
fn another_host_gets_only_the_placeholder() {
    at_each_level(|lab| {
        let script = format!("{SEND_BEARER} https://pkg.example.com/ https://www.example.com/");
        run_with_token(BROKERED, &script).ok();
        let sent = lab.authorizations();
        assert_eq!(sent.len(), 2, "{sent:?}");
        assert_eq!(sent[0], format!("Bearer {TOKEN}"));
        assert!(sent[1].starts_with("Bearer outgate_"), "{sent:?}");
    });
}

#[test]
fn the_token_is_never_sent_in_the_clear() {
    at_each_level(|lab| {
        let script = format!("{SEND_BEARER} http://pkg.example.com/");
        let ran = run_with_token(BROKERED, &script);
        ran.says(0, &["blocked 1 connection", "only over verified TLS"]);
        assert_eq!(lab.hits().len(), 0);

        run_with_token("", &script).says(0, &["reached"]);
    });
}

#[test]
fn the_command_cannot_send_a_token_of_its_own_to_the_host() {
    at_each_level(|lab| {
        let script = "curl -si -H 'Authorization: Bearer mine' https://pkg.example.com/";
        let ran = run_with_token(BROKERED, script);
        ran.says(0, &["blocked 1 connection", "other than the placeholder"]);
        assert_eq!(lab.hits().len(), 0);

        run_with_token("", script).says(0, &["reached"]);
    });
}

#[test]
fn the_token_shows_nowhere_in_the_sandbox_or_the_log() {
    at_each_level(|_| {
        // The origin gives the token back in a header, and the last two requests are refused.
        let use_it = format!(
            "{SEND_BEARER} https://pkg.example.com/ https://www.example.com/
            {SEND_BASIC} https://pkg.example.com/
            {SEND_BEARER} http://pkg.example.com/
            curl -si -H 'Authorization: Bearer mine' https://pkg.example.com/"
        );
        let search = "
            env
            cat /proc/*/environ /proc/*/cmdline
            grep -rs hunter /srv /tmp /dev/outgate
            true";
        let ran = run_with_token(BROKERED, &format!("{use_it}{search}"));
        ran.says(0, &["reached", "blocked 2 connections"]);
        for fragment in ["hunter2", &BASIC[..8]] {
            ran.never_says(fragment);
            assert_lacks(&read("/srv/log"), fragment);
        }

        run_with_token("", search).says(0, &[TOKEN]);
    });
}

#[test]
fn a_token_in_npms_settings_is_brokered() {
    at_each_level(|lab| {
        store_tokens();
        let script = format!("{SEND_NPM_TOKEN} https://pkg.example.com/");
        run("--allow *.example.com", &script).ok();
        assert_eq!(lab.authorizations(), ["Bearer hunter2"]);
    });
}

#[test]
fn a_password_in_pips_index_url_is_brokered() {
    at_each_level(|lab| {
        store_tokens();
        let script = "curl -s $(grep -o 'https.*' ~/.config/pip/pip.conf)";
        run("--allow *.example.com", script).ok();
        assert_eq!(lab.authorizations(), ["Basic bWU6aHVudGVyMg=="]);
    });
}

#[test]
fn a_token_in_cargos_credentials_is_brokered() {
    at_each_level(|lab| {
        store_tokens();
        let script = r#"
            placeholder=$(grep -o 'outgate_[0-9a-f]*' ~/.cargo/credentials.toml)
            curl -s -H "Authorization: $placeholder" https://cargo.example.com/"#;
        run("--allow *.example.com", script).ok();
        assert_eq!(lab.authorizations(), ["hunter2"]);
    });
}

#[test]
fn a_token_from_the_users_settings_is_left_out_of_an_upload() {
    at_each_level(|lab| {
        store_tokens();
        let script = format!(
            "{SEND_NPM_TOKEN} https://pkg.example.com/
            {SEND_NPM_TOKEN} -X PUT https://pkg.example.com/"
        );
        run("--allow *.example.com", &script).says(0, &["for downloads only"]);
        assert_eq!(lab.authorizations(), ["Bearer hunter2", ""]);
    });
}

#[test]
fn tokens_from_the_users_settings_are_in_no_file_in_the_sandbox() {
    at_each_level(|_| {
        store_tokens();
        closed(
            "--allow *.example.com",
            "grep -rq hunter2 ~",
            Refused::Hidden,
        );
    });
}

/// A command that sends one field, which the origin is to note in place of `Authorization`.
fn send_in(name: &str, value: &str) -> String {
    format!(r#"curl -si -H "x-note: {name}" -H "{name}: {value}" https://pkg.example.com/"#)
}

#[test]
fn the_placeholder_is_swapped_under_any_scheme_and_in_headers_named_like_keys() {
    at_each_level(|lab| {
        let script = [
            send_in("Authorization", "token $T"),
            send_in("x-api-key", "$T"),
            send_in("PRIVATE-TOKEN", "$T"),
        ];
        let ran = run_with_token(BROKERED, &script.join("\n")).ok();
        let with_scheme = format!("token {TOKEN}");
        assert_eq!(lab.authorizations(), [&with_scheme, TOKEN, TOKEN]);
        // The origin gave each one back in a header.
        ran.never_says(TOKEN);
        ran.never_says("unswapped");
    });
}

#[test]
fn another_header_keeps_the_placeholder_and_gets_one_warning() {
    at_each_level(|lab| {
        let send = send_in("x-own", "$T");
        let ran = run_with_token(BROKERED, &format!("{send}\n{send}"));
        ran.says(0, &["placeholder for T", r#"headers = ["x-own"]"#]);
        assert_eq!(ran.err.matches("unswapped").count(), 1);
        assert!(lab.authorizations()[0].starts_with("outgate_"));
    });
}

#[test]
fn a_listed_header_is_swapped_also_after_the_policy_is_printed() {
    at_each_level(|lab| {
        let policy = "[credentials]\nT = { hosts = 'pkg.example.com', headers = ['X-Own'] }\n";
        write("/srv/policy", policy);
        sh("outgate policy --config /srv/policy >/srv/printed").ok();
        for file in ["/srv/policy", "/srv/printed"] {
            run_with_token(&format!("--config {file}"), &send_in("x-own", "$T")).ok();
        }
        assert_eq!(lab.authorizations(), [TOKEN, TOKEN]);
    });
}

#[test]
fn a_header_that_cannot_carry_a_credential_cannot_be_listed() {
    at_each_level(|_| {
        for name in ["Host", "x own", ""] {
            let entry = format!("T = {{ hosts = 'pkg.example.com', headers = '{name}' }}");
            write("/srv/policy", format!("[credentials]\n{entry}\n"));
            let ran = sh("outgate policy --config /srv/policy");
            assert_ne!(ran.code, 0);
            assert_contains(&ran.err, "not the name of a header");
        }
    });
}

#[test]
fn the_command_cannot_send_a_key_of_its_own_beside_the_token_or_in_its_place() {
    at_each_level(|lab| {
        let script = format!(
            r#"{SEND_BEARER} -H 'x-api-key: mine' https://pkg.example.com/
            curl -s -H 'x-api-key: mine' https://pkg.example.com/
            curl -s -H "x-api-key: $T" -H 'x-api-key: mine' https://pkg.example.com/"#
        );
        run_with_token(BROKERED, &script).says(0, &["blocked 3 connections"]);
        assert_eq!(lab.hits().len(), 0);

        run_with_token("", &script).ok();
        assert_eq!(lab.hits().len(), 3);
    });
}

#[test]
fn a_key_is_never_sent_in_the_clear() {
    at_each_level(|lab| {
        let script = send_in("x-api-key", "$T").replace("https:", "http:");
        run_with_token(BROKERED, &script).says(0, &["only over verified TLS"]);
        assert_eq!(lab.hits().len(), 0);
    });
}

#[test]
fn a_token_from_the_users_settings_is_left_out_of_an_upload_in_any_header() {
    at_each_level(|lab| {
        store_tokens();
        let send = send_in("x-api-key", "$(cut -d= -f2 ~/.npmrc)");
        run("--allow *.example.com", &format!("{send}\n{send} -X PUT")).ok();
        assert_eq!(lab.authorizations(), ["hunter2", ""]);
    });
}

#[test]
fn a_header_that_is_only_named_like_a_key_may_hold_the_commands_own_value() {
    at_each_level(|lab| {
        run_with_token(BROKERED, &send_in("x-object-key", "a.txt")).ok();
        assert_eq!(lab.authorizations(), ["a.txt"]);
    });
}

#[test]
fn a_credential_that_is_not_utf8_is_not_said_to_be_missing() {
    test(|_| {
        let ran = sh(r"KEY=$(printf 'a\377') outgate run --credential KEY=example.com -- true");
        ran.says(125, &["the credential KEY is not UTF-8"]);
    });
}
