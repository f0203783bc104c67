//! Tests of names, versions, selectors, indexes and rules.

mod index;
mod names;
mod rules;
mod selectors;
mod versions;

use crate::{Ecosystem, Name, Selector, Version};

/// `text` is written as `npm:name`.
fn name(text: &str) -> Name {
    let (ecosystem, name) = text.split_once(':').unwrap();
    Name::parse(ecosystem.parse().unwrap(), name).unwrap()
}

fn semantic(text: &str) -> Version {
    Version::parse(Ecosystem::Npm, text).unwrap()
}

fn python(text: &str) -> Version {
    Version::parse(Ecosystem::PyPi, text).unwrap()
}

fn selector(text: &str) -> Selector {
    text.parse().unwrap()
}
