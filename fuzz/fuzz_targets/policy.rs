//! Whatever file is accepted, the printed policy reads back and prints the same again.
#![no_main]

use libfuzzer_sys::fuzz_target;
use outgate::reprint;

fuzz_target!(|text: &str| {
    for kind in ["toml", "codex", "claude", "smokescreen"] {
        if let Some(printed) = reprint(kind, text) {
            let printed_again = reprint("toml", &printed);
            assert_eq!(printed_again, Some(printed), "read as {kind}");
        }
    }
});
