//! The matcher agrees with its slow, obvious twin.
#![no_main]

#[path = "../../matcher/tests/twin/mod.rs"]
mod twin;

use libfuzzer_sys::fuzz_target;

fuzz_target!(|choices: &[u8]| {
    let mut choices = choices.iter();
    twin::compare(&mut |bound| {
        choices
            .next()
            .map_or(0, |&choice| usize::from(choice) % bound)
    });
});
