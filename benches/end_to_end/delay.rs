//! A relay that makes an origin seem far away. Many kernels have no `netem`.
//!
//! It delays bytes and limits no rate. So it shows round trips and HTTP/2's windows, but not TCP's.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

use crate::lab::PUBLIC;

pub(crate) const ROUND_TRIP: Duration = Duration::from_millis(50);
const READ_BYTES: usize = 256 << 10;
/// How many reads can be on their way in each direction.
const MAX_UNDER_WAY: usize = 4096;

/// Some bytes, and when they are due at the other end.
type Parcel = (Instant, Vec<u8>);

/// Joins `client` to the origin on `port`.
pub(crate) fn relay(client: TcpStream, port: u16) -> io::Result<()> {
    // TCP's own handshake would have taken this long.
    sleep(ROUND_TRIP);
    let origin = TcpStream::connect((PUBLIC, port))?;
    carry(client.try_clone()?, origin.try_clone()?)?;
    carry(origin, client)
}

fn carry(from: TcpStream, to: TcpStream) -> io::Result<()> {
    to.set_nodelay(true)?;
    let (sender, receiver) = sync_channel(MAX_UNDER_WAY);
    spawn(move || collect(from, &sender));
    spawn(move || deliver(&receiver, to));
    Ok(())
}

fn collect(mut from: TcpStream, sender: &SyncSender<Parcel>) {
    let mut buffer = vec![0; READ_BYTES];
    while let Ok(count @ 1..) = from.read(&mut buffer) {
        let due = Instant::now() + ROUND_TRIP / 2;
        if sender.send((due, buffer[..count].to_vec())).is_err() {
            return;
        }
    }
}

fn deliver(receiver: &Receiver<Parcel>, mut to: TcpStream) -> io::Result<()> {
    for (due, bytes) in receiver {
        sleep(due.saturating_duration_since(Instant::now()));
        to.write_all(&bytes)?;
    }
    to.shutdown(Shutdown::Write)
}
