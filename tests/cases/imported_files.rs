//! Other tools' rules about files hold in outgate, both as they are and once they are converted.

use crate::lab::*;

const CLAUDE: &str = "--claude .claude/settings.json";
const RUNTIME: &str = "--claude /srv/srt.json";
const CODEX: &str = "--codex /srv/config.toml";

/// Writes the file that `flags` name. Returns those flags, and the flags for the converted policy.
fn imported(flags: &'static str, text: &str) -> [&'static str; 2] {
    let (_, path) = flags.split_once(' ').unwrap();
    write(path, text);
    let converted = Ran::of(&mut outgate(&format!("policy {flags}"))).ok();
    write("/srv/converted.toml", converted.out);
    [flags, "--config /srv/converted.toml"]
}

fn claude_denying(rules: &str) -> [&'static str; 2] {
    imported(
        CLAUDE,
        &format!(r#"{{"permissions": {{"deny": [{rules}]}}}}"#),
    )
}

fn runtime_with(lists: &str) -> [&'static str; 2] {
    imported(RUNTIME, &format!(r#"{{"filesystem": {{{lists}}}}}"#))
}

fn codex_profile(body: &str) -> [&'static str; 2] {
    let text = format!("default_permissions = 'own'\n[permissions.own]\n{body}");
    imported(CODEX, &text)
}

fn write_secrets(paths: &[&str]) {
    for path in paths {
        write(path, "secret");
    }
}

#[track_caller]
fn assert_hidden(all_flags: [&str; 2], path: &str) {
    let script = format!("cat '{path}' 2>/dev/null; echo ran");
    for flags in all_flags {
        assert_eq!(run(flags, &script).ok().out, "ran\n", "{flags}: {path}");
    }
    assert_eq!(run("", &script).ok().out, "secretran\n", "{path}");
}

#[track_caller]
fn assert_read_only(all_flags: [&str; 2], path: &str) {
    for flags in all_flags {
        closed(flags, &format!("echo >>'{path}'"), Refused::ReadOnly);
    }
}

#[track_caller]
fn assert_works(all_flags: [&str; 2], script: &str) {
    for flags in all_flags {
        run(flags, script).ok();
    }
}

#[test]
fn claudes_read_rule_for_one_folder_covers_any_depth() {
    test(|_| {
        write_secrets(&["secrets/key", "pkg/secrets/key"]);
        let flags = claude_denying(r#""Read(secrets/**)""#);
        assert_hidden(flags, "secrets/key");
        assert_hidden(flags, "pkg/secrets/key");
    });
}

#[test]
fn claudes_read_rule_covers_a_linked_folder() {
    test(|_| {
        write_secrets(&["/srv/shared/.env"]);
        sh("ln -s /srv/shared linked").ok();
        assert_hidden(claude_denying(r#""Read(.env)""#), "linked/.env");
    });
}

#[test]
fn claudes_exception_leaves_its_file_alone() {
    test(|_| {
        write_secrets(&["a/real.env", "a/sample.env"]);
        let flags = claude_denying(r#""Read(*.env)", "Read(!sample.env)""#);
        assert_hidden(flags, "a/real.env");
        assert_works(flags, "grep secret a/sample.env && echo >>a/sample.env");
    });
}

#[test]
fn claudes_exception_opens_nothing_in_a_denied_folder() {
    test(|_| {
        write_secrets(&["secrets/public/key"]);
        let flags = claude_denying(r#""Read(secrets/**)", "Read(!secrets/public/**)""#);
        assert_hidden(flags, "secrets/public/key");
    });
}

#[test]
fn claudes_rule_for_the_whole_disk_says_what_it_covers() {
    test(|_| {
        write_secrets(&["a/b/c/d/.env", "/srv/home/app/.env"]);
        let flags = claude_denying(r#""Read(//**/.env)""#);
        assert_hidden(flags, "a/b/c/d/.env");
        assert_hidden(flags, "/srv/home/app/.env");
        run(CLAUDE, "true").says(0, &["only in the project and 3 levels into the home"]);
    });
}

#[test]
fn claudes_edit_rule_closes_its_files_for_writing_only() {
    test(|_| {
        write_secrets(&["a/package.lock"]);
        let flags = claude_denying(r#""Edit(*.lock)""#);
        assert_read_only(flags, "a/package.lock");
        assert_works(flags, "grep secret a/package.lock && touch a/other");
    });
}

#[test]
fn claudes_block_on_reads_hides_the_home_but_not_the_project() {
    test(|_| {
        write_secrets(&["/srv/home/notes", "source"]);
        let text = r#"{"permissions": {"blockReadsOutsideWorkingDirectories": true}}"#;
        let flags = imported(CLAUDE, text);
        assert_hidden(flags, "/srv/home/notes");
        assert_works(
            flags,
            "grep secret source && git config user.name && touch new",
        );
    });
}

#[test]
fn claudes_own_settings_stay_closed_in_a_folder_that_it_may_write() {
    test(|_| {
        let settings = ["/srv/home/.claude/settings.json", "/srv/.mcp.json"];
        write_secrets(&settings);
        write_secrets(&["/srv/home/.claude/plans/a"]);
        let text = r#"{"sandbox": {"filesystem": {"allowWrite": ["~/.claude", "/srv"]}}}"#;
        let flags = imported(CLAUDE, text);
        for path in settings {
            assert_read_only(flags, path);
        }
        assert_works(flags, "echo >>~/.claude/plans/a");
    });
}

#[test]
fn files_that_other_programs_run_stay_closed_even_if_a_list_names_them() {
    test(|_| {
        let protected = [
            ".mcp.json",
            ".gitmodules",
            ".vscode/tasks.json",
            ".git/hooks/pre-commit",
            "a/.idea/run.xml",
            "a/.git/config",
            "a/b/.bashrc",
        ];
        write_secrets(&protected);
        let flags = runtime_with(r#""allowWrite": [".", ".git/hooks", ".vscode/tasks.json"]"#);
        for path in protected {
            assert_read_only(flags, path);
        }
    });
}

#[test]
fn a_package_that_ships_such_a_file_can_be_removed() {
    test(|_| {
        let flags = runtime_with(r#""allowWrite": ["."]"#);
        for flags in flags {
            write_secrets(&["node_modules/a/.gitmodules"]);
            run(flags, "rm -r node_modules").ok();
        }
    });
}

#[test]
fn a_protected_file_that_the_command_creates_is_reported() {
    test(|_| {
        runtime_with(r#""allowWrite": ["."]"#);
        run(RUNTIME, "touch .mcp.json").says(0, &[r#".mcp.json" appeared"#]);
    });
}

#[test]
fn sandbox_runtime_writes_only_where_it_says() {
    test(|_| {
        sh("mkdir out").ok();
        let flags = runtime_with(r#""allowWrite": ["out"]"#);
        assert_read_only(flags, "made");
        assert_works(flags, "touch out/made");
    });
}

#[test]
fn a_write_denial_beats_a_deeper_permission() {
    test(|_| {
        sh("mkdir -p a/b").ok();
        let flags = runtime_with(r#""allowWrite": [".", "a/b"], "denyWrite": ["a"]"#);
        assert_read_only(flags, "a/b/made");
        run(RUNTIME, "touch made").says(0, &[r#""a/b" stays closed"#]);
    });
}

#[test]
fn a_write_denial_above_the_project_closes_the_project() {
    test(|_| {
        let text = r#"{"sandbox": {"filesystem": {"denyWrite": ["/srv"]}}}"#;
        assert_read_only(imported(CLAUDE, text), "made");
    });
}

#[test]
fn a_read_permission_reopens_a_part_of_a_denied_folder() {
    test(|_| {
        write_secrets(&["/srv/home/notes/a", "/srv/home/notes/open/b"]);
        let flags = runtime_with(r#""denyRead": ["~/notes/"], "allowRead": ["~/notes/open/**"]"#);
        assert_hidden(flags, "/srv/home/notes/a");
        assert_works(flags, "grep secret ~/notes/open/b");
    });
}

#[test]
fn what_a_read_permission_reopens_in_the_project_is_not_writable() {
    test(|_| {
        write_secrets(&["data/open/a"]);
        let lists = r#""allowWrite": ["."], "denyRead": ["data"], "allowRead": ["data/open"]"#;
        assert_read_only(runtime_with(lists), "data/open/a");
    });
}

#[test]
fn sandbox_runtimes_read_denial_above_the_project_hides_the_project() {
    test(|_| {
        write_secrets(&["source"]);
        assert_hidden(runtime_with(r#""denyRead": ["/srv"]"#), "source");
    });
}

#[test]
fn a_credential_file_is_hidden() {
    test(|_| {
        write_secrets(&["/srv/home/login"]);
        let text = r#"{"credentials": {"files": [{"path": "~/login", "mode": "mask"}]}}"#;
        assert_hidden(imported(RUNTIME, text), "/srv/home/login");
    });
}

#[test]
fn codexs_writable_root_is_writable() {
    test(|_| {
        sh("mkdir /srv/out").ok();
        let text = "sandbox_workspace_write.writable_roots = ['/srv/out']";
        assert_works(imported(CODEX, text), "touch /srv/out/made");
        closed("", "touch /srv/out/made", Refused::ReadOnly);
    });
}

#[test]
fn codexs_read_only_mode_closes_the_project() {
    test(|_| assert_read_only(imported(CODEX, "sandbox_mode = 'read-only'"), "made"));
}

#[test]
fn codexs_profile_narrows_parts_of_the_workspace() {
    test(|_| {
        write_secrets(&["docs/page", "a/b.env"]);
        let flags = codex_profile(
            "extends = ':workspace'
            filesystem.':workspace_roots' = { 'docs/**' = 'read', '**/*.env' = 'deny' }",
        );
        assert_read_only(flags, "docs/page");
        assert_hidden(flags, "a/b.env");
        assert_works(flags, "grep secret docs/page && touch made");
    });
}

#[test]
fn codexs_profile_without_a_parent_shows_only_what_it_lists() {
    test(|_| {
        write_secrets(&["source", "/srv/home/notes", "/srv/listed/a"]);
        let flags = codex_profile("filesystem = { ':minimal' = 'read', '/srv/listed' = 'read' }");
        assert_hidden(flags, "source");
        assert_hidden(flags, "/srv/home/notes");
        assert_works(flags, "grep secret /srv/listed/a");
    });
}

#[test]
fn codexs_permission_to_write_above_the_project_covers_the_project() {
    test(|_| {
        let flags = codex_profile("extends = ':read-only'\nfilesystem.'/srv' = 'write'");
        assert_works(flags, "touch made");
    });
}

#[test]
fn codexs_required_denial_beats_a_deeper_permission() {
    test(|_| {
        write_secrets(&["/srv/home/notes/open/a"]);
        let flags = codex_profile(
            "extends = ':workspace'
            filesystem.'~/notes/open' = 'read'
            [permissions.filesystem]
            deny_read = ['~/notes']",
        );
        assert_hidden(flags, "/srv/home/notes/open/a");
    });
}

#[test]
fn codexs_filter_drops_a_variable() {
    test(|_| {
        let flags = imported(
            CODEX,
            "shell_environment_policy.filters.'team_*' = 'exclude'",
        );
        let seen = |flags| {
            sh(&format!(
                "TEAM_NAME=x outgate run {flags} -- printenv TEAM_NAME"
            ))
            .out
        };
        assert_eq!(flags.map(seen), ["", ""]);
        assert_eq!(seen(""), "x\n");
    });
}
