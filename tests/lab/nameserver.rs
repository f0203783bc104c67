//! A DNS server that answers as its test says, over UDP and TCP.

use std::io::{self, Read, Write};
use std::net::{IpAddr, TcpListener, TcpStream, UdpSocket};
use std::sync::{Arc, Mutex};

use hickory_proto::op::{Message, ResponseCode};
use hickory_proto::rr::{RData, Record, RecordType};

use super::PUBLIC;

const MAX_UDP_BYTES: usize = 512;

/// What the server does with a query.
pub enum Say {
    /// It gives those of the records that are of the kind asked for.
    Records(Vec<RData>),
    /// It gives this code, and no records.
    Code(ResponseCode),
    /// It does not answer.
    Nothing,
}

/// A running server.
#[derive(Clone)]
pub struct Nameserver {
    script: Arc<dyn Fn(&str) -> Say + Send + Sync>,
    asked: Arc<Mutex<Vec<Asked>>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Carrier {
    Udp,
    Tcp,
}

struct Asked {
    name: String,
    kind: RecordType,
    carrier: Carrier,
}

impl Say {
    /// The name does not exist.
    pub const ABSENT: Self = Self::Code(ResponseCode::NXDomain);

    /// The name has this one address.
    pub fn address(address: &str) -> Self {
        let address: IpAddr = address.parse().unwrap();
        Self::Records(vec![address.into()])
    }
}

impl Nameserver {
    /// Serves on port 53 of `address`. `script` is given each name, with no final dot.
    pub fn start(address: &str, script: impl Fn(&str) -> Say + Send + Sync + 'static) -> Self {
        let server = Self {
            script: Arc::new(script),
            asked: Arc::default(),
        };
        let socket = UdpSocket::bind((address, 53)).unwrap();
        let for_udp = server.clone();
        std::thread::spawn(move || for_udp.serve_udp(&socket));
        let listener = TcpListener::bind((address, 53)).unwrap();
        let for_tcp = server.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming() {
                // This ends with an error when the client closes.
                let _ = for_tcp.serve_tcp(stream.unwrap());
            }
        });
        server
    }

    /// The name in each query so far. Queries for IPv6 addresses are left out, as they only repeat.
    pub fn names(&self) -> Vec<String> {
        let asked = self.asked.lock().unwrap();
        let wanted = asked.iter().filter(|asked| asked.kind != RecordType::AAAA);
        wanted.map(|asked| asked.name.clone()).collect()
    }

    /// Whether any query came over UDP.
    pub fn was_asked_over_udp(&self) -> bool {
        let asked = self.asked.lock().unwrap();
        asked.iter().any(|asked| asked.carrier == Carrier::Udp)
    }

    fn serve_udp(&self, socket: &UdpSocket) {
        let mut packet = [0; MAX_UDP_BYTES];
        while let Ok((length, peer)) = socket.recv_from(&mut packet) {
            if let Some(reply) = self.answer(&packet[..length], Carrier::Udp) {
                socket.send_to(&reply, peer).unwrap();
            }
        }
    }

    fn serve_tcp(&self, mut stream: TcpStream) -> io::Result<()> {
        loop {
            let mut length = [0; 2];
            stream.read_exact(&mut length)?;
            let mut query = vec![0; u16::from_be_bytes(length).into()];
            stream.read_exact(&mut query)?;
            if let Some(reply) = self.answer(&query, Carrier::Tcp) {
                let length = (reply.len() as u16).to_be_bytes();
                stream.write_all(&[&length, reply.as_slice()].concat())?;
            }
        }
    }

    fn answer(&self, query: &[u8], carrier: Carrier) -> Option<Vec<u8>> {
        let mut reply = Message::from_vec(query).unwrap().into_response();
        reply.metadata.recursion_available = true;
        let owner = reply.queries[0].name.clone();
        let kind = reply.queries[0].query_type;
        let name = owner.to_ascii().trim_end_matches('.').to_owned();
        let said = (self.script)(&name);
        self.asked.lock().unwrap().push(Asked {
            name,
            kind,
            carrier,
        });
        match said {
            Say::Nothing => return None,
            Say::Code(code) => reply.metadata.response_code = code,
            Say::Records(records) => {
                for data in records
                    .into_iter()
                    .filter(|data| data.record_type() == kind)
                {
                    reply.add_answer(Record::from_rdata(owner.clone(), 60, data));
                }
            }
        }
        // Real servers add the address of a service's host.
        if kind == RecordType::SRV {
            let address: IpAddr = PUBLIC.parse().unwrap();
            reply.add_additional(Record::from_rdata(owner, 60, address.into()));
        }
        let bytes = reply.to_vec().unwrap();
        if carrier == Carrier::Udp && bytes.len() > MAX_UDP_BYTES {
            return Some(reply.truncate().to_vec().unwrap());
        }
        Some(bytes)
    }
}
