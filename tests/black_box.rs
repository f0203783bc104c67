//! Drives the real binary from outside. Each test has a sealed network of its own.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used)]

mod lab;

mod cases {
    mod admin_clients;
    mod bridge;
    mod caches;
    mod capture;
    mod check;
    mod command;
    mod credentials;
    mod denied_globs;
    mod departures;
    mod dns_records;
    mod download_only;
    mod draining;
    mod every_level;
    mod exchanges;
    mod fail_closed;
    mod files;
    mod fronting;
    mod git;
    mod git_lfs;
    mod guard;
    mod http2;
    mod imported_files;
    mod imports;
    mod inspection;
    mod levels;
    mod limits;
    mod listeners;
    mod lists;
    mod log;
    mod managed;
    mod methods_and_paths;
    mod names;
    mod nesting;
    mod network;
    mod own_mounts;
    mod parents;
    mod plain_http;
    mod planted;
    mod policy_files;
    mod ports;
    mod private_registries;
    mod processes;
    mod profiles;
    mod project;
    mod promises;
    mod questions;
    mod registries;
    mod relay;
    mod reloads;
    mod reports;
    mod rules;
    mod seccomp;
    mod second_mounts;
    mod secrets;
    mod settings;
    mod setup;
    mod shims;
    mod sockets;
    mod socks_parents;
    mod standard_error;
    mod streams;
    mod summary;
    mod supervisor;
    mod teardown;
    mod terminal;
    mod trust;
    mod unix_clients;
    mod unlisted;
    mod unreadable;
    mod untidy_homes;
}
