//! A registry with a login, with a CA of its own, or behind a proxy that only its manager knows.

use crate::lab::tls::CA_CERTIFICATE;
use crate::lab::*;

/// Like the real one, it heeds the proxy and the CA in its settings.
const NPM: &str = r#"#!/bin/sh
setting() { sed -n "s|^$1=||p" ~/.npmrc; }
proxy=$(setting https-proxy)
roots=${npm_config_cafile:-$(setting cafile)}
token=$(setting //npm.example.com/:_authToken)
case $2 in
get | list) echo https://npm.example.com/ ;;
*) curl -sf ${proxy:+--proxy "$proxy"} ${roots:+--cacert "$roots"} \
    ${token:+--oauth2-bearer "$token"} https://npm.example.com/ ;;
esac
"#;
const PIP: &str = "#!/bin/sh\ncurl -sf --netrc-optional https://pip.example.com/\n";
const TOKEN: &str = "//npm.example.com/:_authToken=hunter2\n";
const PARENT_LOG: &str = "/srv/parent";
const STORED: &str = "/srv/home/.local/state/outgate/registries/npm.toml";

fn install_npm(settings: &str) {
    write_program("/srv/bin/npm", NPM);
    write("/srv/home/.npmrc", settings);
}

/// Like [`run`], with the stand-ins on `PATH`. `prefix` is the start of outgate's command line.
fn run_after(prefix: &str, flags: &str, script: &str) -> Ran {
    write("/srv/script", script);
    sh(&format!(
        "PATH=/srv/bin:$PATH {prefix} outgate run {flags} -- sh /srv/script"
    ))
}

fn run_on_a_machine_without_the_ca(flags: &str, script: &str) -> Ran {
    run_after("env -u SSL_CERT_FILE", flags, script)
}

/// Starts a proxy that allows every host of the lab, and names it in npm's settings.
fn start_npms_proxy() -> Server {
    let proxy = Server::start(&format!("--allow *.example.com --log {PARENT_LOG}"));
    let url = format!("http://me:hunter2@127.0.0.1:{}", proxy.port);
    install_npm(&format!("https-proxy={url}\n"));
    proxy
}

#[test]
fn a_managers_proxy_carries_the_trial_and_the_run() {
    at_each_level(|_| {
        let _proxy = start_npms_proxy();
        let ran = run_after("", "--registry npm", "npm install; cat ~/.npmrc; env");
        ran.says(0, &["downloads from npm.example.com:443\n", "reached GET"]);
        ran.never_says("hunter2");
        eventually("the proxy has carried both", || {
            records(PARENT_LOG).len() == 2
        });
    });
}

#[test]
fn a_managers_proxy_opens_no_other_host() {
    at_each_level(|_| {
        let proxy = start_npms_proxy();
        let around = format!(
            "curl -sf -x 127.0.0.1:{} https://www.example.com/",
            proxy.port
        );
        run_after("", "--registry npm", &around).says(7, &[]);
        sh(&around).says(0, &["reached"]);
    });
}

#[test]
fn outgates_own_parent_comes_before_a_managers_proxy() {
    at_each_level(|_| {
        install_npm("https-proxy=http://missing.example.com:3128\n");
        run_after("", "--registry npm", "true").says(0, &["cannot reach npm.example.com"]);
        let own = Server::start("--allow *.example.com");
        let variable = format!("https_proxy=http://127.0.0.1:{}", own.port);
        run_after(&variable, "--registry npm", "npm install").says(0, &["reached GET"]);
    });
}

/// Stores `host` for npm, under a fingerprint of nothing but the paths and contents of its settings.
fn store_for_npm(host: &str) {
    let script = "for file in ~/.npmrc /etc/npmrc /usr/etc/npmrc /usr/local/etc/npmrc; do
        test -f $file && printf %s $file && cat $file
        done | sha256sum | cut -c1-64";
    let digest = sh(script).ok().out;
    let rules = format!("[network.domains]\n\"{host}\" = \"allow\"\n");
    write(STORED, format!("# settings: {digest}{rules}"));
}

#[test]
fn a_stored_file_is_found_again_only_if_the_settings_name_a_proxy() {
    at_each_level(|_| {
        install_npm("");
        store_for_npm("npm.example.com:443");
        run_after("", "--registry npm", "npm install")
            .ok()
            .never_says("asking npm");

        let proxy = start_npms_proxy();
        store_for_npm(&format!("127.0.0.1:{}", proxy.port));
        run_after("", "--registry npm", "npm install").says(0, &["asking npm", "reached GET"]);
        assert_lacks(&read(STORED), "127.0.0.1");
    });
}

#[test]
fn a_registry_is_verified_with_its_managers_own_ca() {
    at_each_level(|lab| {
        install_npm(&format!("{TOKEN}cafile={CA_CERTIFICATE}\n"));
        run_on_a_machine_without_the_ca("--registry npm", "npm install").ok();
        assert_eq!(lab.authorizations(), ["Bearer hunter2"; 2]);
    });
}

#[test]
fn a_managers_ca_counts_for_no_other_host() {
    at_each_level(|_| {
        install_npm(&format!("cafile={CA_CERTIFICATE}\n"));
        let flags = "--registry npm --download-only --allow www.example.com";
        run_on_a_machine_without_the_ca(flags, "curl -sf https://npm.example.com/").ok();
        let other = run_on_a_machine_without_the_ca(flags, "curl -sf https://www.example.com/");
        other.says(22, &["UnknownIssuer"]);
    });
}

#[test]
fn a_ca_that_the_project_could_have_written_does_not_count() {
    at_each_level(|lab| {
        write("ca.pem", read(CA_CERTIFICATE));
        let flags = "--allow npm.example.com";
        install_npm(&format!("{TOKEN}cafile={PROJECT}/ca.pem\n"));
        let script =
            "curl -sf --oauth2-bearer $(grep -o 'outgate_.*' ~/.npmrc) https://npm.example.com/";
        run_on_a_machine_without_the_ca(flags, script).says(22, &["UnknownIssuer"]);
        assert_eq!(lab.hits().len(), 0);

        install_npm(&format!("{TOKEN}cafile={CA_CERTIFICATE}\n"));
        run_on_a_machine_without_the_ca(flags, script).ok();
    });
}

#[test]
fn a_login_in_netrc_is_brokered_for_a_manager_that_reads_it() {
    at_each_level(|lab| {
        write_program("/srv/bin/pip", PIP);
        let netrc = "machine pip.example.com login me password hunter2\n";
        write("/srv/home/.netrc", netrc);
        let ran = run_after("", "--registry pip", "cat ~/.netrc; pip install");
        ran.says(0, &["password outgate_", "reached GET"]);
        ran.never_says("hunter2");
        assert_eq!(
            lab.authorizations().pop().unwrap(),
            "Basic bWU6aHVudGVyMg=="
        );

        assert_eq!(run("--allow pip.example.com", "cat ~/.netrc").out, "");
    });
}

#[test]
fn a_named_managers_login_is_never_left_out_without_a_word() {
    at_each_level(|_| {
        install_npm("//other.example.com/:_authToken=hunter2\n");
        let ran = run_after("", "--registry npm", "true");
        ran.says(
            0,
            &["the login for other.example.com is left out", "--allow"],
        );
        ran.never_says("hunter2");
    });
}

#[test]
fn a_login_whose_host_is_unknown_can_be_given_one() {
    at_each_level(|_| {
        write_program("/srv/bin/uv", PIP);
        let login = "UV_INDEX_OWN_PASSWORD=hunter2";
        let script = "printenv UV_INDEX_OWN_PASSWORD";
        run_after(login, "--registry uv", script).says(1, &["left out", "--credential"]);

        let flags = "--registry uv --credential UV_INDEX_OWN_PASSWORD=pip.example.com";
        let ran = run_after(login, flags, script);
        ran.says(0, &["outgate_"]);
        ran.never_says("left out");
    });
}

#[test]
fn a_token_that_the_user_shows_to_the_command_reaches_its_host() {
    at_each_level(|lab| {
        install_npm(TOKEN);
        run_after("", "--allow npm.example.com --read ~/.npmrc", "npm install").ok();
        assert_eq!(lab.authorizations(), ["Bearer hunter2"]);
    });
}

#[test]
fn a_link_in_the_project_cannot_have_a_token_read_as_another_managers_setting() {
    test(|_| {
        install_npm(TOKEN);
        // Only a clean file in the home is copied, and projects usually lie there.
        sh("mkdir ~/work").ok();
        std::env::set_current_dir("/srv/home/work").unwrap();
        let variable = "PIP_CONFIG_FILE=$PWD/pip.conf";
        run_after(variable, "", "ln -s ~/.npmrc pip.conf").ok();
        let ran = run_after(variable, "--allow npm.example.com", "cat ~/.npmrc");
        ran.says(0, &["_authToken=outgate_"]);

        write("npmrc", TOKEN);
        sh("ln -sf npmrc pip.conf").ok();
        let both = format!("{variable} NPM_CONFIG_USERCONFIG=$PWD/npmrc");
        run_after(&both, "", "cat npmrc").never_says("hunter2");
        run_after("", "", "cat npmrc").says(0, &["hunter2"]);
    });
}

/// The lab's origin answers on loopback too.
fn install_npm_with_a_plain_registry(host: &str, more_settings: &str) {
    let url = format!("http://{host}:80/");
    let token = format!("//{host}:80/:_authToken");
    let npm = NPM.replace("https://npm.example.com/", &url);
    let npm = npm.replace("//npm.example.com/:_authToken", &token);
    write_program("/srv/bin/npm", &npm);
    let settings = format!("registry={url}\n{more_settings}");
    write("/srv/home/.npmrc", settings);
}

#[test]
fn download_only_applies_to_a_registry_on_loopback() {
    test(|lab| {
        install_npm_with_a_plain_registry("localhost", "");
        let limited = "--registry npm --download-only";
        for host in ["localhost", "127.0.0.1"] {
            let script = format!("curl -sS {host}/down; curl -sS -T /srv/script {host}/up");
            run_after("", limited, &script).says(0, &["reached GET", "only downloads"]);
        }
        assert_lacks(&lab.hits().join("\n"), "/up");

        let publish = "curl -sS -T /srv/script localhost/up";
        run_after("", "--registry npm", publish).says(0, &["reached PUT"]);
    });
}

#[test]
fn a_login_for_plain_http_on_loopback_is_brokered_for_downloads() {
    test(|lab| {
        install_npm_with_a_plain_registry("localhost", "//localhost:80/:_authToken=hunter2\n");
        let script = "cat ~/.npmrc; npm install
            curl -sf -d x --oauth2-bearer $(grep -o 'outgate_.*' ~/.npmrc) localhost";
        let ran = run_after("", "--registry npm", script);
        ran.says(0, &["_authToken=outgate_"]);
        ran.never_says("hunter2");
        let from_the_trial_and_the_run = ["Bearer hunter2", "Bearer hunter2", ""];
        assert_eq!(lab.authorizations(), from_the_trial_and_the_run);
    });
}

#[test]
fn a_login_for_plain_http_elsewhere_is_left_out_with_a_remedy_that_works() {
    test(|lab| {
        let token = "//npm.example.com:80/:_authToken=hunter2\n";
        install_npm_with_a_plain_registry("npm.example.com", token);
        run_after("", "--registry npm", "npm install").says(0, &["left out", "--read FILE"]);
        assert_eq!(lab.authorizations().pop().unwrap(), "");
        run_after("", "--registry npm --read ~/.npmrc", "npm install").ok();
        assert_eq!(lab.authorizations().pop().unwrap(), "Bearer hunter2");
    });
}

#[test]
fn a_login_for_https_is_never_sent_over_a_network_in_the_clear() {
    test(|lab| {
        install_npm(TOKEN);
        let url = "http://npm.example.com:443/";
        let script = format!("curl -s --oauth2-bearer $(grep -o 'outgate_.*' ~/.npmrc) {url}");
        run_after("", "--allow npm.example.com", &script).says(0, &["only over verified TLS"]);
        assert!(lab.hits().is_empty());
    });
}

#[test]
fn a_ca_that_does_not_count_is_never_ignored_without_a_word() {
    test(|_| {
        write("ca.pem", read(CA_CERTIFICATE));
        let registry = "registry=https://npm.example.com/\n";
        install_npm(&format!("{registry}cafile={PROJECT}/ca.pem\n"));
        let start = |flags| run_on_a_machine_without_the_ca(flags, "true");
        let inspected = "--allow npm.example.com --download-only";
        start(inspected).says(0, &["ca.pem do not count"]);
        start("--registry npm").says(0, &["goes without the roots in /srv/project/ca.pem"]);
        start("--allow www.example.com --download-only").never_says("warning");

        write("npmrc", format!("{TOKEN}cafile={CA_CERTIFICATE}\n"));
        sh("ln -sf $PWD/npmrc ~/.npmrc").ok();
        start(inspected).says(0, &[".npmrc names do not count"]);
    });
}

#[test]
fn a_ca_that_cannot_be_read_is_named_with_the_cause() {
    test(|_| {
        sh("truncate -s 17M ~/ca.pem").ok();
        install_npm("registry=https://npm.example.com/\ncafile=~/ca.pem\n");
        let ran = run("--allow npm.example.com --download-only", "true");
        for warning in ["will not trust", "do not count"] {
            let line = ran.err.lines().find(|line| line.contains(warning)).unwrap();
            assert!(line.ends_with("the limit of 16 MiB"), "{line}");
        }
    });
}

#[test]
fn a_login_in_netrc_for_a_closed_host_gets_no_warning() {
    test(|_| {
        write_program("/srv/bin/uv", PIP);
        let netrc = "machine mail.example.com login me password hunter2\n";
        write("/srv/home/.netrc", netrc);
        let ran = run_after("", "--registry uv", "cat ~/.netrc").ok();
        ran.never_says("left out");
        ran.never_says("hunter2");
        run_after("", "--registry uv --unlisted report", "true").says(0, &["left out"]);
    });
}
