//! The commands and their flags.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use ipnet::IpNet;

use crate::settings::{Listen, PublishedPort};

/// Run untrusted code so that it reaches only the hosts you named.
#[derive(Parser)]
#[command(
    name = "outgate",
    version,
    after_help = "\
Examples:
  outgate run --registry npm -- npm ci
  outgate run --allow '**.example.com' --deny ads.example.com -- ./agent
  outgate serve --config policy.toml
  outgate check --config policy.toml www.example.com"
)]
pub(super) struct Cli {
    #[command(subcommand)]
    pub(super) command: Command,
}

// Only the chosen command's flags are built, which shortens every start.
#[derive(Subcommand)]
#[command(defer = true)]
pub(super) enum Command {
    /// Run a command in a sandbox whose only way out is the proxy
    #[command(after_help = "\
Exits with the command's status, 128+N after signal N, 125 if outgate itself fails, 126 if the command cannot be run \
and 127 if it is not found. With --fail-on-block, 123 means that it succeeded and something was blocked.

Examples:
  outgate run --registry npm --download-only -- npm ci
  outgate run --registry npm --min-age 7d --locked package-lock.json -- npm ci
  outgate run --allow localhost:5432 --publish 5173 -- npm run dev
  outgate run --unlisted report --log run.jsonl -- make
  outgate run --allow pkg.example.com --credential NPM_TOKEN=pkg.example.com -- npm publish")]
    Run(Box<Run>),
    /// Run the proxy alone
    #[command(after_help = "\
Examples:
  outgate serve --allow '**.example.com'
  outgate serve --config policy.toml --listen unix:/run/outgate/proxy.sock --admin 127.0.0.1:9128
  outgate serve --config policy.toml --listen 0.0.0.0:3128 --allow-client 10.0.0.0/8")]
    Serve(Box<Serve>),
    /// From inside another sandbox or container, hand a loopback listener to `serve`
    #[command(after_help = "\
Example:
  bwrap --unshare-all --ro-bind / / --dev /dev outgate bridge --socket /run/outgate/proxy.sock -- curl example.com")]
    Bridge(Bridge),
    /// Judge targets without any traffic
    #[command(after_help = "\
Exits with 0 if all are allowed, 1 if any is denied, and 2 for bad usage or a bad policy.

Examples:
  outgate check --allow '*.example.com' www.example.com example.com:80
  outgate check --config policy.toml --json - < hosts.txt")]
    Check(Box<Check>),
    /// Print the merged policy as TOML
    #[command(after_help = "\
Examples:
  outgate policy --from-log run.jsonl > policy.toml
  outgate policy --codex ~/.codex/config.toml")]
    Policy(Box<Print>),
    /// Show what a run with --snapshot changed in the project
    Changes(Changes),
    /// Take back what a run with --snapshot changed
    #[command(after_help = "\
Exits with 0 if all was undone, 1 if a path was left alone, and 2 if outgate could not begin.

Examples:
  outgate undo
  outgate undo --run 3 --yes src/main.rs")]
    Undo(Undo),
    /// Look at this project's outgate.toml, and let it add to your policy
    Trust(Trust),
    /// Make plain commands such as `npm install` run confined
    #[command(
        subcommand,
        after_help = "\
Example:
  outgate shim add npm npx uv cargo
  export PATH=\"$(outgate shim path):$PATH\""
    )]
    Shim(Shim),
    /// What a shim runs
    #[command(hide = true)]
    RunShim(RunShim),
    /// Print the file that `run --report` wrote as Markdown
    Report { file: PathBuf },
    /// List or remove the layers that keep each project's writes to its caches
    #[command(after_help = "\
Examples:
  outgate cache list
  outgate cache clean
  outgate cache clean --all")]
    Cache(Cache),
    /// Say which isolation level this machine gets, and how to raise it
    Doctor,
    /// As root, let this one binary use user namespaces where AppArmor restricts them
    Setup(Setup),
    /// Print the JSON Schema of policy files, with which editors complete their keys
    #[command(after_help = "\
Example:
  outgate schema > outgate.schema.json
Then start the policy with the line `#:schema ./outgate.schema.json`.")]
    Schema,
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the man page, or write one for each command into FOLDER
    Man { folder: Option<PathBuf> },
}

#[derive(Args)]
pub(super) struct Cache {
    #[command(subcommand)]
    pub(super) action: CacheAction,
    /// Only the layers of the project in DIR
    #[arg(long, value_name = "DIR", global = true)]
    pub(super) project: Option<PathBuf>,
}

#[derive(Subcommand)]
pub(super) enum CacheAction {
    /// Show each project's path, size and last use
    List {
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Remove this project's layers, unless a run is using them
    Clean {
        /// Remove every project's
        #[arg(long)]
        all: bool,
    },
}

#[derive(Args)]
pub(super) struct Changes {
    /// The run's number [default: the project's last]
    pub(super) run: Option<u64>,
    /// Print one JSON object
    #[arg(long)]
    pub(super) json: bool,
    /// Print a unified diff
    #[arg(long, conflicts_with = "json")]
    pub(super) diff: bool,
    /// List the project's runs
    #[arg(long, conflicts_with_all = ["run", "diff"])]
    pub(super) list: bool,
    /// The project [default: the closest folder that has snapshots]
    #[arg(long, value_name = "DIR")]
    pub(super) project: Option<PathBuf>,
}

#[derive(Args)]
pub(super) struct Undo {
    /// Undo only these files and folders
    #[arg(value_name = "PATH")]
    pub(super) paths: Vec<PathBuf>,
    /// The run's number [default: the project's last]
    #[arg(long)]
    pub(super) run: Option<u64>,
    /// Do not ask first
    #[arg(long, short)]
    pub(super) yes: bool,
    /// Also undo files that have changed since the run; they are saved first
    #[arg(long)]
    pub(super) force: bool,
    /// Put the old version beside a file that has changed since the run
    #[arg(long, conflicts_with = "force")]
    pub(super) as_copy: bool,
    /// The project [default: the closest folder that has snapshots]
    #[arg(long, value_name = "DIR")]
    pub(super) project: Option<PathBuf>,
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Policy")]
pub(super) struct PolicyFlags {
    /// Read a policy file, instead of the user's own
    #[arg(long, value_name = "FILE")]
    pub(super) config: Vec<PathBuf>,
    /// Add a profile: one of your own, or the built-in claude or codex
    #[arg(long, value_name = "NAME")]
    pub(super) profile: Vec<String>,
    /// Read Codex's config.toml
    #[arg(long, value_name = "FILE")]
    pub(super) codex: Vec<PathBuf>,
    /// Read Claude Code's or sandbox-runtime's settings
    #[arg(long, value_name = "FILE")]
    pub(super) claude: Vec<PathBuf>,
    /// Allow example.com, *.example.com, **.example.com, a glob, an address or a range, with an optional :PORT
    #[arg(long, value_name = "RULE")]
    pub(super) allow: Vec<String>,
    /// Deny a rule, whatever allows it
    #[arg(long, value_name = "RULE")]
    pub(super) deny: Vec<String>,
    /// Allow a rule, also on internal addresses
    #[arg(long, value_name = "RULE")]
    pub(super) allow_private: Vec<String>,
    /// Allow the hosts that a package manager downloads from
    #[arg(long, value_name = "NAME", ignore_case = true, value_parser = crate::registry::names())]
    pub(super) registry: Vec<String>,
    /// What to do with a target that no rule names [default: deny]
    #[arg(long, value_name = "ACTION", ignore_case = true)]
    pub(super) unlisted: Option<UnlistedFlag>,
    /// Ask `PROGRAM HOST:PORT` about unlisted targets instead of the terminal; exit 0 allows
    #[arg(long, value_name = "PROGRAM")]
    pub(super) ask_command: Option<PathBuf>,
    /// Send allowed traffic through this HTTP or SOCKS5 proxy [default: https_proxy, http_proxy, all_proxy]
    #[arg(long, value_name = "URL")]
    pub(super) upstream_proxy: Option<String>,
    /// Let names resolve into this range, for a VPN that answers every name from it
    #[arg(long, value_name = "CIDR")]
    pub(super) vpn_range: Vec<String>,
    /// Allow only GET, HEAD and OPTIONS without a body; inspects TLS
    #[arg(long)]
    pub(super) download_only: bool,
    /// Hide and refuse the registries' releases that are younger than this, such as 7d or 12h
    #[arg(long, value_name = "AGE")]
    pub(super) min_age: Option<String>,
    /// Hide and refuse a package: npm:NAME, pypi:NAME or cargo:NAME, with an optional @VERSION
    #[arg(long, value_name = "PACKAGE")]
    pub(super) deny_package: Vec<String>,
    /// Let only this lockfile's releases through; several add up
    #[arg(long, value_name = "FILE")]
    pub(super) locked: Vec<PathBuf>,
    /// Give the command a placeholder for VARIABLE, and swap the real value in for these hosts
    #[arg(long, value_name = "VARIABLE=RULE")]
    pub(super) credential: Vec<String>,
    /// Append one JSON line for each tunnel, request or refusal
    #[arg(long, value_name = "FILE")]
    pub(super) log: Option<PathBuf>,
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Sandbox")]
pub(super) struct SandboxFlags {
    /// The writable folder [default: the closest one whose outgate.toml you trust, or the current one]
    #[arg(long, value_name = "DIR")]
    pub(super) project: Option<PathBuf>,
    /// How the command is confined [default: the strongest level that keeps every promise]
    #[arg(long, value_name = "LEVEL", ignore_case = true)]
    pub(super) isolation: Option<IsolationFlag>,
    /// What the command may write [default: workspace-write]
    #[arg(long, ignore_case = true)]
    pub(super) mode: Option<ModeFlag>,
    /// Let the command write PATH
    #[arg(long, value_name = "PATH")]
    pub(super) write: Vec<String>,
    /// Keep PATH, or what a glob matches at the start, from being changed
    #[arg(long, value_name = "PATH")]
    pub(super) deny_write: Vec<String>,
    /// Let the command read a PATH that would be hidden
    #[arg(long, value_name = "PATH")]
    pub(super) read: Vec<String>,
    /// Hide PATH, or what a glob matches at the start
    #[arg(long, value_name = "PATH")]
    pub(super) deny_read: Vec<String>,
    /// Keep a variable that would be dropped, or set one
    #[arg(long, value_name = "NAME[=VALUE]")]
    pub(super) env: Vec<String>,
    /// Let the command connect to one of the machine's Unix sockets
    #[arg(long, value_name = "PATH")]
    pub(super) socket: Vec<String>,
    /// Pass a device in
    #[arg(long, value_name = "PATH")]
    pub(super) device: Vec<String>,
    /// Make a server inside appear on this machine's loopback
    #[arg(long, value_name = "PORT[:INNER]")]
    pub(super) publish: Vec<PublishedPort>,
    /// Give a network only to programs that use the proxy variables
    #[arg(long)]
    pub(super) no_capture: bool,
    /// Save the project first, so that `outgate undo` can take the command's changes back
    #[arg(long)]
    pub(super) snapshot: bool,
    #[command(flatten)]
    pub(super) output: OutputFlags,
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "At the end")]
pub(super) struct OutputFlags {
    /// Also list refused files, sockets, localhost ports and variables, each with the flag that opens it
    #[arg(long)]
    pub(super) explain: bool,
    /// Exit with 123 if the command succeeded and something was blocked
    #[arg(long)]
    pub(super) fail_on_block: bool,
    /// Write one JSON object about the run
    #[arg(long, value_name = "FILE")]
    pub(super) report: Option<PathBuf>,
    /// Print no summary of what was blocked
    #[arg(long, short)]
    pub(super) quiet: bool,
}

#[derive(Args)]
pub(super) struct Run {
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_hint = clap::ValueHint::CommandWithArguments)]
    pub(super) command: Vec<OsString>,
    #[command(flatten)]
    pub(super) policy: PolicyFlags,
    #[command(flatten)]
    pub(super) sandbox: SandboxFlags,
}

#[derive(Args)]
pub(super) struct Serve {
    /// Listen on IP:PORT, tls:IP:PORT or unix:PATH
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:3128")]
    pub(super) listen: Vec<Listen>,
    /// Who may use a listener that is not on loopback
    #[arg(long, value_name = "CIDR", value_parser = crate::config::parse_range)]
    pub(super) allow_client: Vec<IpNet>,
    /// The PEM certificate that a tls: listener shows, with the rest of its chain
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    pub(super) tls_cert: Option<PathBuf>,
    /// That certificate's PEM key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub(super) tls_key: Option<PathBuf>,
    /// The PEM certificates of the CAs that sign the clients' certificates
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub(super) client_ca: Option<PathBuf>,
    /// Take each client's address from the PROXY header of a load balancer in this range
    #[arg(long, value_name = "CIDR", value_parser = crate::config::parse_range)]
    pub(super) proxy_protocol: Vec<IpNet>,
    /// Read Smokescreen's ACL; each service is a client, known by its certificate's common name
    #[arg(long, value_name = "FILE")]
    pub(super) smokescreen: Option<PathBuf>,
    /// Serve /healthz and /metrics on IP:PORT
    #[arg(long, value_name = "ADDR")]
    pub(super) admin: Option<SocketAddr>,
    /// Who may use an admin address that is not on loopback [default: as --allow-client]
    #[arg(long, value_name = "CIDR", value_parser = crate::config::parse_range)]
    pub(super) allow_admin: Vec<IpNet>,
    /// The PEM certificate of the CA that signs for inspected hosts
    #[arg(long, value_name = "FILE", requires = "ca_key")]
    pub(super) ca_cert: Option<PathBuf>,
    /// That CA's PEM key
    #[arg(long, value_name = "FILE", requires = "ca_cert")]
    pub(super) ca_key: Option<PathBuf>,
    /// Answer 503 past this many open connections [default: 10000, or what the descriptor limit allows]
    #[arg(long, value_name = "COUNT")]
    pub(super) max_connections: Option<std::num::NonZeroUsize>,
    /// How long open connections may go on after SIGTERM
    #[arg(long, value_name = "SECONDS", default_value_t = 10)]
    pub(super) drain: u32,
    #[command(flatten)]
    pub(super) policy: PolicyFlags,
}

#[derive(Args)]
pub(super) struct Bridge {
    /// The Unix socket that `serve` listens on
    #[arg(long, value_name = "PATH")]
    pub(super) socket: PathBuf,
    /// The loopback address to offer the proxy on
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:3128")]
    pub(super) listen: SocketAddr,
    /// A command to run with the proxy variables set; without one, the bridge runs until it is stopped
    #[arg(trailing_var_arg = true, value_hint = clap::ValueHint::CommandWithArguments)]
    pub(super) command: Vec<OsString>,
}

#[derive(Args)]
pub(super) struct Check {
    /// HOST[:PORT] (443 by default), a URL, or a package such as npm:NAME@VERSION; `-` reads one from each line of standard input
    #[arg(required = true, value_name = "TARGET")]
    pub(super) targets: Vec<String>,
    /// Print one JSON object for each target
    #[arg(long)]
    pub(super) json: bool,
    /// Look allowed names up, and screen their addresses too
    #[arg(long)]
    pub(super) resolve: bool,
    /// Judge as `serve` would for this named client
    #[arg(long, value_name = "NAME")]
    pub(super) client: Option<String>,
    /// Read Smokescreen's ACL; each service is a client
    #[arg(long, value_name = "FILE")]
    pub(super) smokescreen: Option<PathBuf>,
    #[command(flatten)]
    pub(super) policy: PolicyFlags,
}

#[derive(Args)]
pub(super) struct Trust {
    /// Do not ask
    #[arg(long, short)]
    pub(super) yes: bool,
    /// Stop trusting it
    #[arg(long, conflicts_with = "yes")]
    pub(super) revoke: bool,
    /// Look for the file at and above DIR, instead of the current folder
    #[arg(long, value_name = "DIR")]
    pub(super) project: Option<PathBuf>,
}

#[derive(Subcommand)]
pub(super) enum Shim {
    /// Confine these programs, each with its registry and with the profile of its name
    Add {
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
    },
    /// Remove these programs' shims
    Remove {
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
    },
    /// List the shims, and what each runs
    List,
    /// Print the folder that must come first on PATH
    Path,
}

#[derive(Args)]
pub(super) struct RunShim {
    pub(super) name: String,
    #[arg(last = true)]
    pub(super) arguments: Vec<OsString>,
}

#[derive(Args)]
pub(super) struct Setup {
    /// Remove the AppArmor profile again
    #[arg(long)]
    pub(super) undo: bool,
}

#[derive(Args)]
pub(super) struct Print {
    /// Add a rule for each unlisted target in this log; `-` reads standard input
    #[arg(long, value_name = "FILE")]
    pub(super) from_log: Vec<PathBuf>,
    /// Take only this named client's lines of the log, to draft its own file
    #[arg(long, value_name = "NAME", requires = "from_log")]
    pub(super) client: Option<String>,
    #[command(flatten)]
    pub(super) policy: PolicyFlags,
    #[command(flatten)]
    pub(super) sandbox: SandboxFlags,
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum UnlistedFlag {
    /// Refuse it
    Deny,
    /// Let it through if it is public, and record it
    Report,
    /// Hold the connection and ask
    Ask,
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum IsolationFlag {
    /// Namespaces, with Landlock behind them
    Full,
    /// Namespaces alone, so that the command can have a sandbox of its own
    Namespaces,
    /// Landlock alone, which works in a default container and keeps fewer promises
    Landlock,
    /// The strongest of these that works here
    Best,
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum ModeFlag {
    /// The project, apart from its protected folders
    WorkspaceWrite,
    /// Only the private /tmp and the caches' layers
    ReadOnly,
    /// Whatever the user can; the network is still filtered and secrets are still hidden
    FullAccess,
}
