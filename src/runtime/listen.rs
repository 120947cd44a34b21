//! Listen addresses, as Kubernetes components write them.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;
use std::{fmt, io};

use tokio::net::{TcpListener, TcpSocket};

/// Room for every API server to reconnect at once.
const BACKLOG: u32 = 4096;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ListenAddress {
    /// `:9443`: every address, of both families.
    Port(u16),
    Socket(SocketAddr),
}

impl FromStr for ListenAddress {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once(':') {
            Some(("", port)) => port.parse().ok().map(Self::Port),
            Some(("localhost", port)) => port.parse().ok().map(|port| Self::Socket((Ipv4Addr::LOCALHOST, port).into())),
            _ => text.parse().ok().map(Self::Socket),
        }
        .ok_or("write a port, or an IP address and a port: :9443, 127.0.0.1:9443 or [::1]:9443")
    }
}

impl fmt::Display for ListenAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Port(port) => write!(f, ":{port}"),
            Self::Socket(address) => address.fmt(f),
        }
    }
}

impl ListenAddress {
    pub(super) fn bind(&self) -> io::Result<TcpListener> {
        match *self {
            Self::Socket(address) => listen(address),
            Self::Port(port) => listen((Ipv6Addr::UNSPECIFIED, port).into()).or_else(|error| match error.kind() {
                io::ErrorKind::AddrInUse => Err(error),
                // The kernel has no IPv6.
                _ => listen((Ipv4Addr::UNSPECIFIED, port).into()),
            }),
        }
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_usual_forms_and_no_others() {
        for text in [":9443", "127.0.0.1:9443", "[::1]:9443"] {
            assert_eq!(text.parse::<ListenAddress>().unwrap().to_string(), text);
        }
        assert_eq!("localhost:80".parse::<ListenAddress>(), "127.0.0.1:80".parse());
        for text in ["", ":", "9443", ":65536", "::1:9443", "example.org:9443", "127.0.0.1"] {
            assert!(text.parse::<ListenAddress>().is_err(), "{text}");
        }
    }
}
