//! Bounds the refused connections that the proxy keeps open for a moment.
//!
//! It waits for them so that it can answer each in its own protocol, and because a login or a
//! certificate may yet show one to be a client that has room.

use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::Mutex;

/// Each place takes a descriptor that no connection limit counts.
const PLACES: usize = 96;

/// Whom a place counts against. All those that are not told apart by address count as `None`.
type Holder = Option<IpAddr>;

/// The holder of each place that is taken.
#[derive(Clone, Default)]
pub(crate) struct WaitingRoom(Arc<Mutex<Vec<Holder>>>);

/// Counts one connection until it is dropped.
pub(crate) struct Place {
    room: WaitingRoom,
    holder: Holder,
}

impl WaitingRoom {
    /// A holder gets a place only while it has fewer than are free. So it can take at most half of
    /// what the others leave, and cannot shut them out.
    pub(crate) fn enter(&self, holder: Holder) -> Option<Place> {
        let mut taken = self.0.lock();
        let free = PLACES - taken.len();
        let own = taken.iter().filter(|other| **other == holder).count();
        if own >= free {
            return None;
        }
        taken.push(holder);
        Some(Place {
            room: self.clone(),
            holder,
        })
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut taken = self.room.0.lock();
        if let Some(position) = taken.iter().position(|other| *other == self.holder) {
            taken.swap_remove(position);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn all_places_for(room: &WaitingRoom, last_byte: u8) -> Vec<Place> {
        let address = IpAddr::from([10, 0, 0, last_byte]);
        std::iter::from_fn(|| room.enter(Some(address))).collect()
    }

    #[test]
    fn each_address_gets_half_of_what_is_left() {
        let room = WaitingRoom::default();
        let held: Vec<_> = (1..=8).map(|byte| all_places_for(&room, byte)).collect();
        let counts: Vec<_> = held.iter().map(Vec::len).collect();
        assert_eq!(counts, [48, 24, 12, 6, 3, 2, 1, 0]);
    }

    #[test]
    fn a_connection_that_ends_gives_its_place_back() {
        let room = WaitingRoom::default();
        drop(all_places_for(&room, 1));
        assert_eq!(all_places_for(&room, 2).len(), 48);
    }
}
