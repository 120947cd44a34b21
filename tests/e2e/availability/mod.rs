//! Reviews go on, and one process at most builds VMs, while things around them fail.

mod applies;
mod failover;
mod odd_json;
mod overload;
mod restore;
mod service;
mod standing_down;
mod unreadable;

use std::io;
use std::net::TcpStream;
use std::sync::Arc;

use lab::{PATIENCE, Proxgate};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

type TlsStream = StreamOwned<ClientConnection, TcpStream>;

fn dial(gate: &Proxgate) -> io::Result<TcpStream> {
    let socket = TcpStream::connect(gate.webhook_url().trim_start_matches("https://"))?;
    socket.set_nodelay(true)?;
    Ok(socket)
}

/// A new connection that trusts only the first CA of `bundle`.
fn handshake(gate: &Proxgate, bundle: &[u8], name: &'static str) -> io::Result<TlsStream> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(bundle).unwrap()).unwrap();
    let config = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    let mut session = ClientConnection::new(Arc::new(config), name.try_into().unwrap()).unwrap();
    let mut socket = dial(gate)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    session.complete_io(&mut socket)?;
    Ok(StreamOwned::new(session, socket))
}
