//! A kubelet's port forwarding, through which the control plane controller reaches etcd and the API server.
//!
//! It speaks as much of SPDY as Cluster API's dialer needs: that opens a stream for errors and then one for data, so the
//! streams' compressed headers need not be read.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use lab::background::{Task, block_on};
use lab::pki::Authority;
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

const UPGRADE: &str = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: SPDY/3.1\r\n\
                       X-Stream-Protocol-Version: portforward.k8s.io\r\n\r\n";
/// A frame begins with its type, or if it holds data with its stream's ID.
const SYN_STREAM: u32 = 0x8003_0001;
const SYN_REPLY: u32 = 0x8003_0002;
const ZLIB_HEADER: [u8; 2] = [0x78, 0x01];
/// A count of zero headers in a stored deflate block, and the empty block that flushes it.
const NO_HEADERS: [u8; 14] = [0, 4, 0, !4, !0, 0, 0, 0, 0, 0, 0, 0, !0, !0];

type Pods = Arc<Mutex<BTreeMap<String, SocketAddr>>>;

pub struct PortForward {
    pub port: u16,
    /// Where each Pod's one port leads.
    pub pods: Pods,
    _server: Task,
}

impl PortForward {
    pub fn start() -> Self {
        let (port, pods) = (lab::free_port(), Pods::default());
        let listener = block_on(TcpListener::bind(("127.0.0.1", port))).unwrap();
        let (tls, known) =
            (TlsAcceptor::from(Authority::new("kubelet").issue("kubelet").server_config()), pods.clone());
        let server = Task::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let (tls, pods) = (tls.clone(), known.clone());
                tokio::spawn(async move {
                    client.set_nodelay(true)?;
                    serve(BufReader::new(tls.accept(client).await?), &pods).await
                });
            }
        });
        Self { port, pods, _server: server }
    }
}

async fn serve(mut client: BufReader<impl AsyncRead + AsyncWrite + Unpin>, pods: &Pods) -> io::Result<()> {
    let mut request = String::new();
    while !request.ends_with("\r\n\r\n") && client.read_line(&mut request).await? > 0 {}
    // POST /portForward/NAMESPACE/POD
    let pod = request.split([' ', '/', '?']).nth(4).unwrap_or_default();
    let address = pods.lock().get(pod).copied().ok_or(io::ErrorKind::NotFound)?;
    let mut server = TcpStream::connect(address).await?;
    server.set_nodelay(true)?;
    client.write_all(UPGRADE.as_bytes()).await?;
    client.flush().await?;

    accept_stream(&mut client, &ZLIB_HEADER).await?;
    let stream = accept_stream(&mut client, &[]).await?;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (tokio::io::split(client), server.split());
    let up = async {
        loop {
            let (kind, payload) = read_frame(&mut from_client).await?;
            if kind == stream {
                to_server.write_all(&payload).await?;
            }
        }
    };
    let down = async {
        let mut buffer = vec![0; 16 << 10];
        loop {
            match from_server.read(&mut buffer).await? {
                0 => return Ok(()),
                count => write_frame(&mut to_client, stream, &buffer[..count]).await?,
            }
        }
    };
    tokio::select! { ended = up => ended, ended = down => ended }
}

/// Answers the next SYN_STREAM, and gives the stream's ID.
async fn accept_stream(client: &mut (impl AsyncRead + AsyncWrite + Unpin), preamble: &[u8]) -> io::Result<u32> {
    loop {
        if let (SYN_STREAM, payload) = read_frame(client).await? {
            let id = payload.first_chunk::<4>().ok_or(io::ErrorKind::InvalidData)?;
            write_frame(client, SYN_REPLY, &[id, preamble, &NO_HEADERS].concat()).await?;
            return Ok(u32::from_be_bytes(*id));
        }
    }
}

async fn read_frame(from: &mut (impl AsyncRead + Unpin)) -> io::Result<(u32, Vec<u8>)> {
    let (kind, flags_and_length) = (from.read_u32().await?, from.read_u32().await?);
    let mut payload = vec![0; flags_and_length as usize & 0xff_ffff];
    from.read_exact(&mut payload).await?;
    Ok((kind, payload))
}

async fn write_frame(to: &mut (impl AsyncWrite + Unpin), kind: u32, payload: &[u8]) -> io::Result<()> {
    to.write_all(&[&kind.to_be_bytes(), &(payload.len() as u32).to_be_bytes(), payload].concat()).await?;
    to.flush().await
}
