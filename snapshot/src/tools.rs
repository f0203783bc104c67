//! The files that editors, shells, agents, package managers and CI act on without being asked.

/// What these folders hold is run, or names what is run. They are saved even if git ignores them.
const FOLDERS: &[&str] = &[
    ".agents",
    ".buildkite",
    ".cargo",
    ".circleci",
    ".claude",
    ".codex",
    ".cursor",
    ".devcontainer",
    ".forgejo",
    ".gemini",
    ".gitea",
    ".githooks",
    ".github",
    ".helix",
    ".husky",
    ".idea",
    ".mvn",
    ".run",
    ".vscode",
    ".windsurf",
    ".woodpecker",
    ".zed",
];

const FILES: &[&str] = &[
    // Shells, and the tools that act on entering a folder.
    ".bash_profile",
    ".bashrc",
    ".envrc",
    ".mise.toml",
    ".profile",
    ".zprofile",
    ".zshrc",
    "mise.toml",
    // Editors, debuggers and agents.
    ".devcontainer.json",
    ".dir-locals.el",
    ".exrc",
    ".gdbinit",
    ".lldbinit",
    ".mcp.json",
    ".nvim.lua",
    ".ripgreprc",
    ".vimrc",
    "AGENTS.md",
    "CLAUDE.md",
    // Git and its hooks.
    ".git",
    ".gitattributes",
    ".gitconfig",
    ".gitmodules",
    ".lefthook.yml",
    ".pre-commit-config.yaml",
    "lefthook.yml",
    // CI.
    ".drone.yml",
    ".gitlab-ci.yml",
    ".travis.yml",
    "Jenkinsfile",
    "azure-pipelines.yml",
    "bitbucket-pipelines.yml",
    // Package managers and build tools.
    ".npmrc",
    ".pnpmfile.cjs",
    ".yarnrc",
    ".yarnrc.yml",
    "GNUmakefile",
    "Makefile",
    "build.rs",
    "conftest.py",
    "gradlew",
    "justfile",
    "mvnw",
    "outgate.toml",
    "package.json",
    "rust-toolchain.toml",
    "setup.py",
    "sitecustomize.py",
];

const ENDINGS: &[&str] = &[".code-workspace"];

pub(crate) fn is_a_tools_folder(name: &[u8]) -> bool {
    FOLDERS.iter().any(|folder| folder.as_bytes() == name)
}

pub(crate) fn is_run_by_tools(path: &[u8]) -> bool {
    let mut names = path.rsplit(|&byte| byte == b'/');
    let name = names.next().unwrap_or_default();
    FILES.iter().any(|file| file.as_bytes() == name)
        || ENDINGS.iter().any(|end| name.ends_with(end.as_bytes()))
        || is_a_tools_folder(name)
        || names.any(is_a_tools_folder)
}
