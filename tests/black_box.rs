//! Drives the real binary from outside. Each test has a sealed network of its own.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used)]

mod lab;

mod cases {
    mod capture;
    mod files;
    mod inspection;
    mod kernel;
    mod policies;
    mod protocol;
    mod registries;
    mod serving;
    mod terminal;
}
