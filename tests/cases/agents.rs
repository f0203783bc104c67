//! An agent's profile keeps its state and its login, and protects what an unsandboxed agent loads.

use super::managed::install;
use crate::lab::*;

const CODEX: &str = "--profile codex";
const CLAUDE: &str = "--profile claude";
const LOGIN: &str = "/srv/home/.codex/auth.json";
const SETTINGS: &str = "/srv/home/.codex/config.toml";

/// The profiles choose `namespaces`, and at `landlock` the lab's flag overrides that.
fn at_each_level_with_full(body: impl FnOnce(&str)) {
    at_each_level(|_| match Level::current() {
        Level::Full => body("--profile codex --isolation full"),
        _ => body(CODEX),
    });
}

fn enter_another_project() {
    sh("mkdir ../other").ok();
    std::env::set_current_dir("../other").unwrap();
}

/// A script that saves `text` as programs do that never leave half a file.
fn save_by_rename(text: &str, path: &str) -> String {
    format!("echo '{text}' >{path}.new && mv {path}.new {path}")
}

#[test]
fn the_state_lasts_in_its_project_alone() {
    at_each_level_with_full(|flags| {
        let save = save_by_rename("one", "~/.codex/sessions/a");
        run(flags, &format!("mkdir ~/.codex/sessions && {save}")).ok();
        run(flags, "grep one ~/.codex/sessions/a $CODEX_HOME/sessions/a").ok();
        assert!(!exists("/srv/home/.codex/sessions"));
        enter_another_project();
        run(flags, "test ! -e ~/.codex/sessions/a").ok();
    });
}

#[test]
fn the_users_settings_are_seen_and_never_changed() {
    at_each_level_with_full(|flags| {
        write(SETTINGS, "mine\n");
        write("/srv/home/.codex/skills/a/run", "mine\n");
        run(flags, "cat ~/.codex/config.toml ~/.codex/skills/a/run").says(0, &["mine\nmine"]);
        let plant = "for folder in ~/.codex /srv/home/.codex; do
            echo planted | tee $folder/config.toml $folder/hooks.json $folder/skills/a/run
            done";
        run(flags, plant);
        sh("grep -r planted ~/.codex").says(1, &[]);
        sh(plant).ok();
        sh("grep -r planted ~/.codex").ok();
    });
}

#[test]
fn the_users_settings_stay_closed_with_full_access() {
    test(|_| {
        write(SETTINGS, "mine\n");
        let flags = "--profile codex --mode full-access";
        run(flags, "echo planted >~/.codex/config.toml").ok();
        assert_eq!(read(SETTINGS), "mine\n");
        closed(flags, "mv ~/.codex ~/moved", Refused::Busy);
    });
}

#[test]
fn a_setting_saved_inside_lasts_until_the_users_own_changes() {
    at_each_level_with_full(|flags| {
        let shown = || run(flags, "cat ~/.codex/config.toml").out;
        write(SETTINGS, "first\n");
        run(flags, &save_by_rename("inside", "~/.codex/config.toml")).ok();
        assert_eq!(shown(), "inside\n");
        write(SETTINGS, "second\n");
        assert_eq!(shown(), "second\n");
        std::fs::remove_file(SETTINGS).unwrap();
        assert_eq!(shown(), "");
    });
}

#[test]
fn claudes_file_in_the_home_gets_both_sides_changes_inside_and_none_outside() {
    test(|_| {
        let file = "$CLAUDE_CONFIG_DIR/.claude.json";
        write("/srv/home/.claude.json", r#"{"starts": 1}"#);
        let approved = r#"{"starts": 1, "approved": true}"#;
        run(CLAUDE, &save_by_rename(approved, file)).ok();
        assert_eq!(read("/srv/home/.claude.json"), r#"{"starts": 1}"#);
        write("/srv/home/.claude.json", r#"{"starts": 2}"#);
        let both = [r#""starts": 2"#, r#""approved": true"#];
        run(CLAUDE, &format!("cat {file}")).says(0, &both);
    });
}

#[test]
fn a_renewed_login_reaches_the_user_and_other_projects() {
    at_each_level_with_full(|flags| {
        write(LOGIN, r#"{"token": "old"}"#);
        closed("", "grep old ~/.codex/auth.json", Refused::Hidden);
        let renew = save_by_rename(r#"{"token": "new"}"#, "~/.codex/auth.json");
        let script = format!("grep old ~/.codex/auth.json && {renew}");
        run(flags, &script).says(0, &["changed the agent's login"]);
        assert_contains(&read(LOGIN), "new");
        enter_another_project();
        run(flags, "grep new ~/.codex/auth.json").ok();
    });
}

#[test]
fn a_login_passes_both_ways_during_the_run() {
    test(|_| {
        let script = r#"echo '{"by": "inside"}' >~/.codex/auth.json
            timeout 60 sh -c 'until grep -q outside ~/.codex/auth.json; do sleep 0.05; done'"#;
        let running = std::thread::spawn(|| run(CODEX, script));
        eventually("the login has come out", || exists(LOGIN));
        write(LOGIN, r#"{"by": "outside"}"#);
        running.join().unwrap().ok();
    });
}

#[test]
fn only_a_whole_login_comes_out_and_no_link_is_followed() {
    at_each_level_with_full(|flags| {
        write(LOGIN, "{}");
        write("/srv/home/.aws/credentials", r#"{"key": "dummy"}"#);
        for trick in [
            "echo '{\"half' >",
            "rm ",
            "ln -sf /srv/home/.aws/credentials ",
            "rm ~/.codex/auth.json; mkfifo ",
            "rm ~/.codex/auth.json; mkdir ",
        ] {
            run(flags, &format!("{trick}~/.codex/auth.json")).ok();
            assert_eq!(read(LOGIN), "{}", "{trick}");
            assert_eq!(run(flags, "cat ~/.codex/auth.json").ok().out, "{}");
        }
    });
}

#[test]
fn a_link_that_the_command_leaves_is_not_written_through() {
    at_each_level_with_full(|flags| {
        write(SETTINGS, "first\n");
        write("/srv/home/.profile", "mine\n");
        let script = "ln -sf /srv/home/.profile ~/.codex/config.toml; chmod 0 ~/.codex/";
        run(flags, script).ok();
        write(SETTINGS, "second\n");
        run(flags, "grep second ~/.codex/config.toml").ok();
        assert_eq!(read("/srv/home/.profile"), "mine\n");
    });
}

#[test]
fn what_the_user_hides_is_not_carried_in() {
    at_each_level_with_full(|flags| {
        write(LOGIN, r#"{"token": "dummy"}"#);
        write("/srv/home/.codex/.env", "dummy");
        write("/srv/home/.codex/skills/.env", "dummy");
        let script = "cat ~/.codex/auth.json ~/.codex/.env ~/.codex/skills/.env";
        assert_eq!(run(flags, script).ok().out.matches("dummy").count(), 3);
        let hiding = format!("{flags} --deny-read ~/.codex/auth.json --deny-read ~/.codex/**/.env");
        run(&hiding, script).never_says("dummy");
        assert_contains(&read(LOGIN), "dummy");
    });
}

#[test]
fn a_link_among_the_settings_opens_no_secret() {
    at_each_level_with_full(|flags| {
        write("/srv/home/.ssh/key", "dummy");
        write("/srv/home/dotfiles/AGENTS.md", "advice");
        sh("mkdir ~/.codex; cd ~/.codex; ln -s ../.ssh/key ../dotfiles/AGENTS.md .").ok();
        let ran = run(flags, "cat ~/.codex/AGENTS.md ~/.codex/key");
        ran.says(1, &["advice"]);
        ran.never_says("dummy");
    });
}

#[test]
fn overlapping_runs_share_the_folder() {
    at_each_level_with_full(|flags| {
        let wait = "timeout 60 sh -c 'until test -e ~/.codex/go; do sleep 0.05; done'";
        std::thread::scope(|scope| {
            let first = scope.spawn(|| run(flags, &format!("touch started; {wait}")));
            eventually("the first run has started", || exists("started"));
            run(flags, "touch ~/.codex/go").ok();
            first.join().unwrap().ok();
        });
    });
}

#[test]
fn a_read_only_run_leaves_nothing_for_other_runs() {
    test(|_| {
        run("--profile codex --mode read-only", "touch ~/.codex/note").ok();
        run(CODEX, "test ! -e ~/.codex/note").ok();
    });
}

#[test]
fn the_variable_moves_the_folder() {
    test(|_| {
        write("/srv/moved/config.toml", "moved\n");
        let script = "cat /srv/moved/config.toml; echo planted >/srv/moved/config.toml";
        let mut command = outgate("run --profile codex -- sh -c");
        Ran::of(command.arg(script).env("CODEX_HOME", "/srv/moved")).says(0, &["moved"]);
        assert_eq!(read("/srv/moved/config.toml"), "moved\n");
    });
}

#[test]
fn the_key_is_brokered_if_it_is_set() {
    test(|_| {
        run(CLAUDE, "printenv ANTHROPIC_API_KEY").says(1, &[]);
        let mut command = outgate("run --profile claude -- printenv ANTHROPIC_API_KEY");
        let ran = Ran::of(command.env("ANTHROPIC_API_KEY", "hunter2hunter2"));
        ran.says(0, &["outgate_"]);
        ran.never_says("hunter2");
    });
}

#[test]
fn a_built_in_profile_reads_back_as_it_is_printed() {
    test(|_| {
        for name in ["claude", "codex"] {
            let printed = sh(&format!("outgate policy --profile {name}")).ok().out;
            assert_contains(&printed, r#"isolation = "namespaces""#);
            write("/srv/printed", &printed);
            assert_eq!(sh("outgate policy --config /srv/printed").ok().out, printed);
        }
    });
}

#[test]
fn a_profile_of_the_users_can_extend_the_built_in_one() {
    test(|_| {
        let own = "include.profiles = ['codex']\nnetwork.domains.'a.example.com' = 'allow'";
        write("/srv/home/.config/outgate/profiles/codex.toml", own);
        sh("outgate policy --profile codex").says(0, &["a.example.com", "[agents.codex]"]);
    });
}

#[test]
fn an_agents_folder_counts_as_a_path_that_the_administrator_has_to_open() {
    test(|_| {
        let limit = "[limits]\nonly_managed_paths = true\n";
        let printed = sh("outgate policy --profile codex").ok().out;
        install(limit);
        run(CODEX, "true").says(125, &["cannot be opened for codex"]);
        write("/etc/outgate/managed.toml", format!("{printed}{limit}"));
        run(CODEX, "true").ok();
    });
}

#[test]
fn settings_that_the_command_adds_to_the_project_are_moved_aside() {
    at_each_level_with_full(|flags| {
        let plant = "mkdir .claude; echo {} | tee .claude/settings.json .mcp.json";
        run(flags, plant).says(0, &[".claude.blocked", ".mcp.json.blocked"]);
        assert!(!exists(".claude") && !exists(".mcp.json"));
        run("", plant).ok();
        assert!(exists(".claude") && exists(".mcp.json"));
    });
}

#[test]
fn the_projects_list_of_servers_cannot_be_changed() {
    at_each_level_with_full(|flags| {
        write(".mcp.json", "{}");
        protected(flags, "echo >>.mcp.json", Refused::ReadOnly, ".mcp.json");
    });
}

#[test]
fn empty_folders_that_an_agents_own_sandbox_leaves_are_not_remarked_on() {
    test(|_| assert_eq!(run(CLAUDE, "mkdir -p .claude/writes").ok().err, ""));
}

#[test]
fn a_login_that_is_planted_while_the_users_is_denied_never_comes_out() {
    at_each_level_with_full(|flags| {
        let plant = "echo {} >~/.codex/auth.json";
        for denial in ["--deny-read", "--deny-write"] {
            let denying = format!("{flags} {denial} {LOGIN}");
            run(&denying, plant).ok();
            run(&denying, "true").ok();
            run(flags, "true").ok();
            assert!(!exists(LOGIN), "{denial}");
        }
        run(flags, plant).ok();
        assert!(exists(LOGIN));
    });
}

#[test]
fn a_login_that_may_not_be_written_is_still_carried_in() {
    at_each_level_with_full(|flags| {
        write(LOGIN, r#"{"token": "old"}"#);
        let flags = format!("{flags} --deny-write {LOGIN}");
        let script = "grep old ~/.codex/auth.json && echo {} >~/.codex/auth.json";
        for _ in 0..2 {
            run(&flags, script).says(0, &["you may have to log in again"]);
        }
        assert_contains(&read(LOGIN), "old");
    });
}

#[test]
fn an_overlapping_run_does_not_show_a_hidden_login() {
    at_each_level_with_full(|flags| {
        write(LOGIN, r#"{"token": "dummy"}"#);
        let hiding = format!("{flags} --deny-read {LOGIN}");
        let script = "touch started; timeout 60 sh -c 'until test -e go; do sleep 0.05; done'
            cat ~/.codex/auth.json";
        std::thread::scope(|scope| {
            let first = scope.spawn(|| run(&hiding, script));
            eventually("the first run has started", || exists("started"));
            run(flags, "grep dummy ~/.codex/auth.json && touch go").ok();
            first.join().unwrap().never_says("dummy");
        });
    });
}

#[test]
fn a_login_in_a_writable_folder_is_refused() {
    test(|_| {
        write("logins/auth.json", "{}");
        sh("mkdir ~/.codex; ln -s $PWD/logins/auth.json ~/.codex").ok();
        run(CODEX, "true").says(125, &["keep the login outside the writable folders"]);
    });
}

#[test]
fn a_setting_that_is_linked_from_the_project_cannot_be_changed() {
    at_each_level_with_full(|flags| {
        write("config.toml", "mine\n");
        sh("mkdir ~/.codex; ln -s $PWD/config.toml ~/.codex").ok();
        protected(
            flags,
            "echo >>config.toml",
            Refused::ReadOnly,
            "config.toml",
        );
    });
}

#[test]
fn a_package_managers_token_is_not_carried_in() {
    test(|_| {
        write(
            "/srv/home/.npmrc",
            "//npm.example.com/:_authToken=hunter2\n",
        );
        let script = "CODEX_HOME=~ outgate run --profile codex -- sh -c 'cat ~/.npmrc; echo ran'";
        let ran = sh(script);
        ran.says(0, &["ran"]);
        ran.never_says("hunter2");
        sh("grep hunter2 ~/.npmrc").ok();
    });
}

#[test]
fn a_login_that_the_variable_has_moved_is_hidden_without_the_profile() {
    test(|_| {
        write("/srv/moved/.credentials.json", "dummy");
        let script = "outgate run -- grep dummy /srv/moved/.credentials.json";
        sh(&format!("CLAUDE_CONFIG_DIR=/srv/moved {script}")).never_says("dummy");
        sh(script).ok();
    });
}
