//! A SOCKS5 proxy that wants a password, and notes what it is asked for.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

/// The user and the password that it takes, as a URL gives them.
pub const LOGIN: &str = "me:hunter%402";
const USER: &[u8] = b"me";
const PASSWORD: &[u8] = b"hunter@2";
/// It says that this address is unreachable.
pub const UNREACHABLE: &str = "192.175.48.99";

/// A running proxy.
pub struct SocksParent {
    /// Its port on loopback.
    pub port: u16,
    targets: Arc<Mutex<Vec<String>>>,
}

impl SocksParent {
    /// Starts it on a free port.
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let parent = Self {
            port: listener.local_addr().unwrap().port(),
            targets: Arc::default(),
        };
        let targets = parent.targets.clone();
        std::thread::spawn(move || {
            for client in listener.incoming() {
                let targets = targets.clone();
                std::thread::spawn(move || serve(client.unwrap(), &targets));
            }
        });
        parent
    }

    /// Its URL under `scheme`, with the right password.
    pub fn url(&self, scheme: &str) -> String {
        format!("{scheme}://{LOGIN}@127.0.0.1:{}", self.port)
    }

    /// Each target that it was asked for, as `HOST:PORT`.
    pub fn targets(&self) -> Vec<String> {
        self.targets.lock().unwrap().clone()
    }
}

fn serve(mut client: TcpStream, targets: &Mutex<Vec<String>>) -> io::Result<()> {
    let [_version] = take(&mut client)?;
    if !take_counted(&mut client)?.contains(&2) {
        return client.write_all(&[5, 0xff]);
    }
    client.write_all(&[5, 2])?;
    let [_version] = take(&mut client)?;
    let user = take_counted(&mut client)?;
    let password = take_counted(&mut client)?;
    if user != USER || password != PASSWORD {
        return client.write_all(&[1, 1]);
    }
    client.write_all(&[1, 0])?;

    let [_version, _command, _reserved, address_type] = take(&mut client)?;
    let host = match address_type {
        1 => Ipv4Addr::from(take::<4>(&mut client)?).to_string(),
        4 => format!("[{}]", Ipv6Addr::from(take::<16>(&mut client)?)),
        _ => String::from_utf8(take_counted(&mut client)?).unwrap(),
    };
    let target = format!("{host}:{}", u16::from_be_bytes(take(&mut client)?));
    targets.lock().unwrap().push(target.clone());
    if host == UNREACHABLE {
        return client.write_all(&[5, 4]);
    }
    let origin = TcpStream::connect(target)?;
    // The bound address is a name, which is the one form whose length varies.
    client.write_all(b"\x05\0\0\x03\x05bound\0\0")?;

    let client_copy = client.try_clone()?;
    let origin_copy = origin.try_clone()?;
    std::thread::spawn(move || carry(client_copy, origin_copy));
    carry(origin, client)
}

fn carry(mut from: TcpStream, mut to: TcpStream) -> io::Result<()> {
    io::copy(&mut from, &mut to)?;
    to.shutdown(Shutdown::Write)
}

fn take<const LENGTH: usize>(stream: &mut TcpStream) -> io::Result<[u8; LENGTH]> {
    let mut bytes = [0; LENGTH];
    stream.read_exact(&mut bytes)?;
    Ok(bytes)
}

fn take_counted(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let [length] = take(stream)?;
    let mut bytes = vec![0; length.into()];
    stream.read_exact(&mut bytes)?;
    Ok(bytes)
}
