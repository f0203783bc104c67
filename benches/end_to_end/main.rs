//! The real binary under load, in the tests' sealed network. A section's name runs only that section.
//!
//! Clients, origins and proxies share the machine, so only the ratios within one run carry over.
#![allow(clippy::unwrap_used)]

mod clients;
mod delay;
mod features;
#[path = "../../tests/lab/mod.rs"]
mod lab;
mod listing;
mod load;
mod origins;
mod overhead;
mod peers;
mod sandboxes;
mod site;
mod table;

use std::process::ExitCode;

const SECTIONS: &[(&str, fn())] = &[
    ("serve", peers::compare),
    ("run", sandboxes::compare_peers),
    ("levels", sandboxes::compare_levels),
    ("capture", features::capture),
    ("listing", listing::measure),
    ("deny-list", features::deny_list),
    ("inspect", features::inspect),
    ("overhead", overhead::measure),
    ("clients", clients::measure),
    ("start", features::start),
];
const MAX_SECONDS: u32 = 1200;

fn main() -> ExitCode {
    // Cargo adds `--bench`.
    let words: Vec<_> = std::env::args()
        .skip(1)
        .filter(|word| word != "--bench")
        .collect();
    if let [role, way] = &words[..]
        && role == "client"
    {
        sandboxes::sandboxed_client(way);
        return ExitCode::SUCCESS;
    }

    // Cargo gives the same words to every benchmark, so an unknown one is meant for another.
    let names: Vec<_> = SECTIONS.iter().map(|(name, _)| *name).collect();
    if let Some(word) = words.iter().find(|word| !names.contains(&word.as_str())) {
        let names = names.join(", ");
        eprintln!("skipping the end-to-end benchmark: {word:?} is none of {names}");
        return ExitCode::SUCCESS;
    }

    if lab::is_inside() {
        run_sections(&words);
        return ExitCode::SUCCESS;
    }
    let mut again = lab::again(MAX_SECONDS);
    again.env(
        sandboxes::USERS_PATH,
        std::env::var_os("PATH").unwrap_or_default(),
    );
    let status = again.args(words).status().unwrap();
    if status.success() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}

/// Runs the `chosen` sections, or all of them if none is chosen.
fn run_sections(chosen: &[String]) {
    let _lab = lab::Lab::start();
    // Closed connections would otherwise use up the ports, and slow whoever is measured next.
    lab::write("/proc/sys/net/ipv4/tcp_max_tw_buckets", "0");
    origins::start();
    for (name, section) in SECTIONS {
        if chosen.is_empty() || chosen.iter().any(|word| word == name) {
            section();
        }
    }
}
