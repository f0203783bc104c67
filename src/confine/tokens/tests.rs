//! Each test gives a home some settings, and looks at what the command would get.

use std::collections::BTreeMap;

use outgate_matcher::{Policy, Rule};
use outgate_sandbox::Effect;

use crate::confine::broker::Broker;
use crate::confine::{environment, user_settings};
use crate::context::Context;
use crate::registry;
use crate::settings::Settings;

/// Every test's secret. `SECRET` in a file stands for it, so that its place is easy to see.
const SECRET: &str = "SECRET";
/// The one host that cargo's trial has reached.
const CARGOS_FILES: &str = "files.example.com:443";
const HIDDEN: &str = "(hidden)";

/// What the command gets, with `HOLDER` for each placeholder.
struct Inside {
    /// By a file's path in the home, or by a variable's name with its `$`.
    texts: BTreeMap<String, String>,
    /// The hosts that the proxy would send a secret to.
    hosts: Vec<String>,
}

/// Only `own.example.com` and [`CARGOS_FILES`] are allowed, and every manager is named.
///
/// `given` is like [`Inside::texts`].
fn inside(given: &[(&str, &str)]) -> Inside {
    let folder = tempfile::tempdir().unwrap();
    let home = folder.path().join("home");
    let project = folder.path().join("project");
    std::fs::create_dir(&project).unwrap();
    let mut variables = vec![("HOME".to_owned(), home.display().to_string())];
    for (name, text) in given {
        if let Some(variable) = name.strip_prefix('$') {
            let value = text.replace("PROJECT", project.to_str().unwrap());
            variables.push((variable.to_owned(), value));
        } else {
            let path = home.join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
    }
    let context = Context::new(&project, variables);
    let mut settings = Settings::blank();
    for manager in registry::all() {
        settings.add_registry(manager);
    }
    for registry in &mut settings.registries {
        if registry.manager.name == "cargo" {
            registry.hosts.push(CARGOS_FILES.parse().unwrap());
        }
    }
    let rules = ["own.example.com", CARGOS_FILES].map(|host| Rule::allow(host).unwrap());
    let policy = Policy::from_rules(rules).unwrap();
    let found = user_settings(&settings, &context).unwrap();
    let mut broker = Broker::new(&settings, &policy, &context, &found);
    let mut paths = outgate_sandbox::PathRules::default();
    super::redact_files(&found, &settings, &context, &mut broker, &mut paths);
    let variables = environment::inherited(&found, &settings, &context, &mut broker).unwrap();

    let mut texts = BTreeMap::new();
    for (path, effect) in paths.as_slice() {
        let text = match effect {
            Effect::Redact(content) => String::from_utf8_lossy(content).into_owned(),
            _ => HIDDEN.to_owned(),
        };
        let name = path.strip_prefix(&home).unwrap_or(path);
        texts.insert(name.display().to_string(), text);
    }
    for (name, value) in variables {
        texts.insert(format!("${}", name.display()), value.display().to_string());
    }
    for text in texts.values_mut() {
        for credential in &broker.credentials {
            *text = text.replace(credential.placeholder(), "HOLDER");
        }
    }
    let mut hosts: Vec<_> = broker.hosts.iter().map(|(_, h)| h.to_string()).collect();
    hosts.dedup();
    Inside { texts, hosts }
}

/// Asserts that each `SECRET` becomes a placeholder for the one host, and that nothing else changes.
#[track_caller]
fn assert_brokered(given: &[(&str, &str)]) {
    let inside = inside(given);
    for (name, text) in given {
        assert_eq!(inside.texts[*name], text.replace(SECRET, "HOLDER"));
    }
    assert_eq!(inside.hosts, ["own.example.com:443"], "{given:?}");
}

#[track_caller]
fn assert_becomes(name: &str, text: &str, expected: &str) {
    assert_eq!(inside(&[(name, text)]).texts[name], expected);
}

#[test]
fn the_logins_of_npm_and_pnpm_are_brokered() {
    let token = "//own.example.com/a/:_authToken = SECRET ; why\r\nfund=false\r\n";
    assert_brokered(&[(".npmrc", token)]);
    assert_brokered(&[(".config/pnpm/auth.ini", token)]);
    assert_brokered(&[(".config/pnpm/rc", token)]);
    assert_brokered(&[(".npmrc", "registry=https://own.example.com\n_auth=SECRET")]);
    let yaml = "'//own.example.com/:_authToken': \"SECRET\"\n";
    assert_brokered(&[(".config/pnpm/config.yaml", yaml)]);
    assert_brokered(&[("$npm_config_//own.example.com/:_authToken", SECRET)]);
}

#[test]
fn yarns_logins_are_brokered() {
    for text in [
        "npmRegistryServer: https://own.example.com\nnpmAuthToken: \"SECRET\"\n",
        "npmScopes:\n  a: {npmAuthIdent: \"me:SECRET\", npmRegistryServer: 'https://own.example.com'}",
        "npmRegistries:\n  //own.example.com:\n    npmAuthToken: \"SECRET\" # why\n",
    ] {
        assert_brokered(&[(".yarnrc.yml", text)]);
    }
    assert_brokered(&[(".yarnrc", "\"//own.example.com/:_authToken\" \"SECRET\"\n")]);
    assert_brokered(&[
        ("$YARN_NPM_AUTH_TOKEN", SECRET),
        (".yarnrc.yml", "npmRegistryServer: https://own.example.com"),
    ]);
}

#[test]
fn the_logins_of_bun_and_corepack_are_brokered() {
    let scope = "[install.scopes]\na = { token = \"SECRET\", url = 'https://own.example.com' }\n";
    assert_brokered(&[(".bunfig.toml", scope)]);
    let registry = "install.registry = 'https://me:SECRET@own.example.com'\n";
    assert_brokered(&[(".config/.bunfig.toml", registry)]);
    assert_brokered(&[
        ("$COREPACK_NPM_TOKEN", SECRET),
        ("$COREPACK_NPM_REGISTRY", "https://own.example.com"),
    ]);
}

#[test]
fn the_logins_of_pythons_managers_are_brokered() {
    let pip = "[global]\nextra-index-url =\n  https://me:SECRET@own.example.com/simple\n";
    assert_brokered(&[(".config/pip/pip.conf", pip)]);
    let uv = "[[index]]\nname = 'my-own'\nurl = 'https://own.example.com'\n";
    let password = ("$UV_INDEX_MY_OWN_PASSWORD", SECRET);
    assert_brokered(&[password, (".config/uv/uv.toml", uv)]);
    assert_brokered(&[password, ("$UV_INDEX", "my-own=https://own.example.com")]);
    let repository = "repositories.my-own.url = 'https://own.example.com'";
    let poetry = (".config/pypoetry/config.toml", repository);
    let login = "[http-basic.my-own]\nusername = 'me'\npassword = \"SECRET\"\n";
    assert_brokered(&[poetry, (".config/pypoetry/auth.toml", login)]);
    assert_brokered(&[poetry, ("$POETRY_HTTP_BASIC_MY_OWN_PASSWORD", SECRET)]);
}

#[test]
fn cargos_token_is_brokered() {
    let index = "registries.my-own.index = 'sparse+https://own.example.com/'";
    let config = (".cargo/config.toml", index);
    assert_brokered(&[config, ("$CARGO_REGISTRIES_MY_OWN_TOKEN", "Bearer SECRET")]);
}

#[test]
fn a_maven_servers_login_is_for_the_mirror_or_repository_with_its_id() {
    let url = "<id>a</id><url>https://own.example.com</url>";
    let mirror = format!("<mirrors><mirror>{url}</mirror></mirrors>");
    let repository = format!(
        "<profiles><profile><repositories><repository>{url}</repository></repositories></profile></profiles>"
    );
    let header = "<configuration><httpHeaders><property><name>Job-Token</name>\
        <value>SECRET</value></property></httpHeaders></configuration>";
    for (login, place) in [
        ("<password>SECRET</password>", mirror),
        (header, repository),
    ] {
        let servers = format!("<servers><server><id>a</id>{login}</server></servers>");
        let text = format!("<settings>{servers}{place}</settings>");
        assert_brokered(&[(".m2/settings.xml", &text)]);
    }
}

#[test]
fn a_gradle_login_is_for_the_one_url_close_to_it() {
    let properties =
        "ownUrl=https\\://own.example.com\nownPassword=SECRET\nx=https://x.example.com";
    assert_brokered(&[(".gradle/gradle.properties", properties)]);
    let script = "maven { url 'https://x.example.com' }
        maven { url 'https://own.example.com'; credentials { password \"SECRET\" } }";
    assert_brokered(&[(".gradle/init.d/own.gradle", script)]);
    let script = "maven { url 'https://own.example.com'; credentials { password = myPass } }";
    assert_brokered(&[
        (".gradle/init.gradle", script),
        ("$ORG_GRADLE_PROJECT_myPass", SECRET),
    ]);
}

#[test]
fn the_logins_of_gem_conda_and_go_are_brokered() {
    let sources = "---\n:sources:\n- https://me:SECRET@own.example.com/\n";
    assert_brokered(&[(".gemrc", sources)]);
    assert_brokered(&[(".bundle/config", "BUNDLE_OWN__EXAMPLE__COM: \"me:SECRET\"")]);
    assert_brokered(&[("$BUNDLE_OWN__EXAMPLE__COM", "SECRET:x-oauth-basic")]);
    assert_brokered(&[(
        ".condarc",
        "channels: ['https://me:SECRET@own.example.com']",
    )]);
    let store = r#"{"own.example.com": {"token": "SECRET", "type": "BearerToken"}}"#;
    assert_brokered(&[(".mamba/auth/authentication.json", store)]);
    let go = "GOPROXY=https://me:SECRET@own.example.com,direct\n";
    assert_brokered(&[(".config/go/env", go)]);
}

#[test]
fn netrc_shows_only_the_machines_that_are_brokered() {
    let others =
        "machine x.example.com login you password SECRET # SECRET\ndefault password SECRET";
    let text = format!("machine own.example.com login me password SECRET\n{others}");
    let expected = "machine own.example.com login me password HOLDER\n \n";
    assert_becomes(".netrc", &text, expected);
    assert_becomes(".netrc", others, HIDDEN);
}

#[test]
fn a_login_that_cannot_be_brokered_is_left_out() {
    for (name, text) in [
        (".npmrc", "//x.example.com/:_authToken=SECRET"),
        (
            ".npmrc",
            "registry=http://own.example.com/\n//own.example.com/:_auth=SECRET",
        ),
        (".npmrc", "key=\"SECRET\"\n_authToken: SECRET=="),
        (".yarnrc.yml", "npmAuthToken: >-\n  SECRET\n"),
        (".yarnrc.yml", "a: &a SECRET\nnpmAuthIdent: *a\n"),
        (".yarnrc.yml", "npmAuthToken: ${UNSET:-SECRET}\n"),
        (
            ".cargo/config.toml",
            "env.A_TOKEN = { value = '''\nSECRET''' }",
        ),
        (
            ".gradle/gradle.properties",
            "signing.password=a\\\n  SECRET\n",
        ),
        (".gradle/init.gradle", "password = find('a') ?: 'SECRET'"),
        (
            ".condarc",
            "channels: ['https://own.example.com/t/SECRET/a']",
        ),
        (
            ".gitconfig",
            "[url \"https://SECRET@x.example.com/\"]\ninsteadOf = x:",
        ),
        (
            ".gitconfig",
            "[http]\nextraHeader = Authorization: Basic SECRET",
        ),
        (".gitconfig", "[credential]\nhelper = !echo password=SECRET"),
        ("$MAVEN_OPTS", "-Xmx1g -Drepo.password='a SECRET'"),
        ("$_JAVA_OPTIONS", "-Dhttps.proxyPassword=SECRET"),
        ("$JDK_JAVA_OPTIONS", "-Dhttps.proxyPassword=SECRET"),
        (
            ".gradle/gradle.properties",
            "nexusPwd=SECRET\nownPat=SECRET",
        ),
        (
            ".cargo/credentials.toml",
            "registries.catalog.token = 'SECRET'",
        ),
        (".yarnrc.yml", "npmScopes: {alias: {npmAuthToken: SECRET}}"),
        ("$BUNDLE_MIRROR__EXAMPLE__COM", "me:SECRET"),
        ("$GIT_CONFIG_VALUE_0", "PRIVATE-TOKEN: SECRET"),
        ("$GIT_CONFIG_VALUE_0", "https://me:SECRET@git.example.com/a"),
    ] {
        let inside = inside(&[(name, text)]);
        // A variable that holds nothing else is dropped.
        let shown = inside.texts.get(name).map_or("", String::as_str);
        assert!(name.starts_with('$') || inside.texts.contains_key(name));
        assert!(
            !shown.contains(SECRET) && shown != HIDDEN,
            "{name}: {shown}"
        );
        assert_eq!(inside.hosts, [""; 0], "{name}");
    }
}

#[test]
fn a_file_that_git_includes_is_covered() {
    let inside = inside(&[
        (".gitconfig", "[includeIf \"gitdir:~/a/\"]\npath = more"),
        ("more", "[github]\ntoken = SECRET\n[include]\npath = more"),
    ]);
    assert_eq!(inside.texts["more"], "[github]\n\n[include]\npath = more");
}

#[test]
fn a_token_in_a_comment_is_left_out() {
    assert_becomes(".npmrc", "a=b ; _authToken=SECRET\n", "a=b\n");
    assert_becomes(
        ".yarnrc.yml",
        "# npmAuthToken: |\n#  SECRET\na: b",
        "\na: b",
    );
    let url = "a = '#' # https://me:SECRET@own.example.com";
    assert_becomes(".config/uv/uv.toml", url, "a = '#' ");
    let xml = "<a><!-- <password>SECRET</password> --></a>";
    assert_becomes(".m2/settings.xml", xml, "<a></a>");
}

#[test]
fn a_proxy_is_left_out_with_its_password() {
    let url = "http://me:SECRET@proxy.example.com:3128";
    assert_becomes(".npmrc", &format!("https-proxy={url}\na=b"), "a=b");
    assert_becomes(
        ".cargo/config.toml",
        &format!("[http]\nproxy='{url}'"),
        "[http]\n",
    );
    let xml = "<s><proxies><proxy><host>a</host><password>SECRET</password></proxy></proxies></s>";
    assert_becomes(".m2/settings.xml", xml, "<s><proxies></proxies></s>");
    let options = "-Dhttps.proxyHost=a -Xmx1g -Dhttps.proxyPassword=SECRET";
    assert_becomes("$GRADLE_OPTS", options, " -Xmx1g ");
}

#[test]
fn settings_without_a_secret_stay_byte_for_byte() {
    for (name, text) in [
        (
            ".config/uv/uv.toml",
            "cache-keys = [\r\n  { file = 'a' }, 'b',\r\n]",
        ),
        (
            ".npmrc",
            "\u{feff}auth-type = web\n@auth:registry=https://a.example.com\n",
        ),
        (
            ".npmrc",
            "; The token is set in CI.\n//own.example.com/:_authToken=${UNSET}",
        ),
        (
            ".yarnrc.yml",
            "npmAlwaysAuth: true\npackageExtensions:\n  a: {dependencies: {token: '*'}}",
        ),
        (
            ".cargo/config.toml",
            "registry.global-credential-providers = ['cargo:token']",
        ),
        (
            ".gitconfig",
            "[alias]\n\tauth = log\n[user]\n\tsigningKey = A\n[http]\ncookieFile = a",
        ),
        (
            ".gradle/init.gradle",
            "credentials { password = System.getenv('A_PASSWORD') }",
        ),
        (
            ".m2/settings.xml",
            "<s><!-- <password>repopwd</password> --><a/></s>",
        ),
        ("$BUNDLE_MIRROR__EXAMPLE__COM", "https://own.example.com"),
        ("$BUNDLE_MIRROR__ALL__FALLBACK_TIMEOUT", "3"),
        (".cargo/config.toml", "env.CFLAGS = '-DUSE_AUTH=1'"),
        (
            ".gradle/gradle.properties",
            "org.gradle.jvmargs=-Da.auth=true",
        ),
        ("$DATABASE_URL", "postgres://me:needed@db.example.com/a"),
    ] {
        assert_becomes(name, text, text);
    }
}

#[test]
fn a_file_that_does_not_parse_is_hidden() {
    assert_becomes(".bunfig.toml", "token = SECRET", HIDDEN);
    assert_becomes(".m2/settings.xml", "<a><password>SECRET</a>", HIDDEN);
}

#[test]
fn a_variable_that_a_login_refers_to_is_brokered_and_dropped() {
    let inside = inside(&[
        (".npmrc", "//own.example.com/:_authToken=${ODD_NAME}"),
        ("$ODD_NAME", SECRET),
    ]);
    assert_eq!(
        inside.texts[".npmrc"],
        "//own.example.com/:_authToken=HOLDER"
    );
    assert!(!inside.texts.contains_key("$ODD_NAME"));
}

#[test]
fn settings_in_the_project_cannot_have_a_variable_sent_to_a_host() {
    let text = "//own.example.com/:_authToken=${A_TOKEN}";
    let token = ("$A_TOKEN", SECRET);
    let in_project = ("$NPM_CONFIG_USERCONFIG", "PROJECT/npmrc");
    assert_eq!(
        inside(&[token, in_project, ("../project/npmrc", text)]).hosts,
        [""; 0]
    );
    assert_eq!(inside(&[token, (".npmrc", text)]).hosts.len(), 1);
}

#[test]
fn a_secret_among_a_jvms_options_in_a_value_is_cut() {
    let kept = "org.gradle.jvmargs=-Xmx1g -Djavax.net.ssl.trustStorePassword=a ";
    let text = format!("{kept}-Dhttps.proxyPassword=SECRET");
    assert_becomes(".gradle/gradle.properties", &text, kept);
}

#[test]
fn cargos_token_reaches_the_trials_hosts_only_if_the_trial_used_its_registry() {
    let hosts = |replaced: &str| {
        let text = format!(
            "registries.own = {{ index = 'sparse+https://own.example.com/', token = 'SECRET' }}
            source.{replaced}.replace-with = 'own'"
        );
        inside(&[(".cargo/config.toml", &text)]).hosts
    };
    assert_eq!(hosts("crates-io"), ["own.example.com:443", CARGOS_FILES]);
    assert_eq!(hosts("other"), ["own.example.com:443"]);
}

#[test]
fn a_login_with_no_host_is_for_the_last_registry_in_its_npmrc() {
    let hosts = |first: &str, last: &str| {
        let text = format!("registry=https://{first}\nregistry=https://{last}\n_auth=SECRET");
        inside(&[(".npmrc", &text)]).hosts.len()
    };
    assert_eq!(hosts("x.example.com", "own.example.com"), 1);
    assert_eq!(hosts("own.example.com", "x.example.com"), 0);
}

#[test]
fn a_gradle_login_is_not_for_a_url_whose_name_only_starts_alike() {
    for (url, login, hosts) in [
        ("gitReleasesUrl", "gitToken", 1),
        ("GIT_URL", "GIT_TOKEN", 1),
        ("git.url", "git.token", 1),
        ("githubUrl", "gitToken", 0),
        ("GITHUB_URL", "GIT_TOKEN", 0),
    ] {
        let text = format!("{url}=https://own.example.com\n{login}=SECRET");
        let inside = inside(&[(".gradle/gradle.properties", &text)]);
        assert_eq!(inside.hosts.len(), hosts, "{url}");
    }
}
