//! The matcher agrees with its slow, obvious twin.
#![no_main]

#[path = "../../matcher/tests/twin/mod.rs"]
mod twin;

use libfuzzer_sys::fuzz_target;

fuzz_target!(|choices: &[u8]| {
    let mut choices = choices.iter();
    // Each byte makes one choice. When they run out, every choice is the first.
    twin::compare(&mut |bound| {
        let choice = choices.next().copied().unwrap_or(0);
        usize::from(choice) % bound
    });
});
