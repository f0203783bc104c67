//! Where `serve` listens.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::str::FromStr;

#[derive(Clone)]
pub(crate) enum Listen {
    Tcp(SocketAddr),
    Tls(SocketAddr),
    Unix(PathBuf),
}

impl Listen {
    /// The one spelling by which a client's entry and a listener find each other.
    pub(crate) fn name(&self) -> io::Result<String> {
        match self {
            Self::Tcp(address) | Self::Tls(address) => Ok(address.to_string()),
            Self::Unix(path) => Ok(format!("unix:{}", std::path::absolute(path)?.display())),
        }
    }
}

impl FromStr for Listen {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Some(path) = text.strip_prefix("unix:")
            && !path.is_empty()
        {
            return Ok(Self::Unix(path.into()));
        }
        let listen = match text.strip_prefix("tls:") {
            Some(address) => address.parse().map(Self::Tls),
            None => text.parse().map(Self::Tcp),
        };
        listen.or(Err(
            "write IP:PORT, like 127.0.0.1:3128, or unix:PATH, or tls:IP:PORT",
        ))
    }
}
