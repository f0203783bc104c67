//! The sniffer gives the same answer however the bytes are split.
#![no_main]

use libfuzzer_sys::fuzz_target;
use outgate_proxy::parsers::{Sniff, Sniffer};

// The first two bytes are the sizes of the pieces, used in turn.
fuzz_target!(|input: &[u8]| {
    let Some((sizes, bytes)) = input.split_first_chunk::<2>() else {
        return;
    };
    let at_once = Sniffer::default().feed(bytes);
    assert_eq!(in_pieces(bytes, sizes), at_once);
    assert_eq!(in_pieces(bytes, &[1]), at_once);
});

/// Feeds ever longer prefixes of `bytes` to one sniffer, until it answers or they run out.
fn in_pieces(bytes: &[u8], sizes: &[u8]) -> Sniff {
    let mut sniffer = Sniffer::default();
    let mut end = 0;
    for &size in sizes.iter().cycle() {
        let size = usize::from(size.max(1));
        end = bytes.len().min(end + size);
        match sniffer.feed(&bytes[..end]) {
            Sniff::NeedMore if end < bytes.len() => {}
            answer => return answer,
        }
    }
    unreachable!("the sizes never run out")
}
