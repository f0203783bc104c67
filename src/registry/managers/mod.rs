//! The package managers, one to a file.

mod apt;
mod bun;
mod cargo;
mod conda;
mod corepack;
mod gem;
mod git;
mod go;
mod gradle;
pub(super) mod java;
mod maven;
pub(super) mod netrc;
pub(super) mod npm;
mod pip;
mod poetry;
mod uv;
mod yarn;

pub(super) use self::git::GIT;
use super::Manager;

pub(super) const MANAGERS: &[&Manager] = &[
    &npm::NPM,
    &npm::PNPM,
    &yarn::YARN,
    &bun::BUN,
    &corepack::COREPACK,
    &pip::PIP,
    &uv::UV,
    &poetry::POETRY,
    &cargo::CARGO,
    &cargo::RUSTUP,
    &go::GO,
    &maven::MAVEN,
    &gradle::GRADLE,
    &gem::GEM,
    &apt::APT,
    &conda::CONDA,
];
