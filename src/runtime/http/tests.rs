//! The limits, over real TLS on loopback, scaled down so that a few connections reach them.

use std::net::SocketAddr;

use axum::body::Bytes;
use axum::routing::post;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustls::ClientConfig;
use rustls::pki_types::PrivateKeyDer;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tokio_rustls::TlsConnector;

use super::*;
use crate::runtime::{Certificate, issue, tls};

const PATIENCE: Duration = Duration::from_secs(60);
const SHORT: Duration = Duration::from_millis(100);
const NEVER: Duration = Duration::from_secs(3600);
/// No timer fires unless a test shortens it, so a busy machine changes no outcome.
const UNTIMED: Limits =
    Limits { handshake_time: NEVER, body_time: NEVER, handler_time: NEVER, idle_time: NEVER, ..Limits::WEBHOOK };

struct Fixture {
    port: Arc<Port>,
    serving: JoinHandle<()>,
    address: SocketAddr,
    ca: String,
    /// Gains a permit when a request reaches `/wait`, which answers once `release` has one.
    waiting: Arc<Semaphore>,
    release: Arc<Semaphore>,
}

struct Client(BufReader<tokio_rustls::client::TlsStream<TcpStream>>);

impl Fixture {
    async fn start(limits: Limits) -> Self {
        Self::start_with(limits, None).await
    }

    async fn start_with(limits: Limits, client_ca: Option<std::path::PathBuf>) -> Self {
        let (waiting, release) = (Arc::new(Semaphore::new(0)), Arc::new(Semaphore::new(0)));
        let gate = (waiting.clone(), release.clone());
        let wait = move || async move {
            gate.0.add_permits(1);
            gate.1.acquire().await.unwrap().forget();
        };
        let router = Router::new()
            .route("/length", post(async |body: Bytes| body.len().to_string()))
            .route("/panic", post(async || -> () { panic!("on purpose") }))
            .route("/convert", post(async || ()))
            .route("/wait", post(wait));
        let issued = issue(&["127.0.0.1".into()], 1).unwrap();
        let ca = issued.ca.clone();
        let port =
            Port::new(router, Some(Arc::new(Tls::load(Certificate::Issued(issued), client_ca).unwrap())), limits);
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        Self { serving: tokio::spawn(port.clone().serve(listener)), port, address, ca, waiting, release }
    }

    fn trust(&self) -> rustls::ConfigBuilder<ClientConfig, rustls::client::WantsClientCert> {
        ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(tls::roots(self.ca.as_bytes()).unwrap())
    }

    async fn connect(&self) -> Client {
        self.connect_with(self.trust().with_no_client_auth()).await
    }

    async fn connect_with(&self, config: ClientConfig) -> Client {
        let socket = TcpStream::connect(self.address).await.unwrap();
        let stream = TlsConnector::from(Arc::new(config)).connect(self.address.ip().into(), socket).await.unwrap();
        Client(BufReader::new(stream))
    }

    /// A client whose request has reached its handler, and stays there.
    async fn occupy(&self, length: usize) -> Client {
        let mut client = self.connect().await;
        client.send("/wait", length, length).await;
        timeout(PATIENCE, self.waiting.acquire()).await.unwrap().unwrap().forget();
        client
    }
}

impl Client {
    async fn write(&mut self, text: &str) {
        self.0.write_all(text.as_bytes()).await.unwrap();
        self.0.flush().await.unwrap();
    }

    async fn send(&mut self, path: &str, declared: usize, sent: usize) {
        let body = "x".repeat(sent);
        self.write(&format!("POST {path} HTTP/1.1\r\nhost: test\r\ncontent-length: {declared}\r\n\r\n{body}")).await;
    }

    /// The next response, head and body; empty if the server hangs up instead.
    async fn response(&mut self) -> String {
        let mut text = String::new();
        while !text.ends_with("\r\n\r\n") {
            if timeout(PATIENCE, self.0.read_line(&mut text)).await.unwrap().unwrap_or(0) == 0 {
                return text;
            }
        }
        let length = text.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).unwrap();
        (&mut self.0).take(length).read_to_string(&mut text).await.unwrap();
        text
    }

    async fn expect(&mut self, status: u16) -> String {
        let response = self.response().await;
        assert!(response.starts_with(&format!("HTTP/1.1 {status} ")), "wanted {status}, got {response:?}");
        response
    }

    async fn call(&mut self, path: &str, length: usize, status: u16) -> String {
        self.send(path, length, length).await;
        self.expect(status).await
    }
}

async fn hung_up(mut socket: TcpStream) -> bool {
    timeout(PATIENCE, socket.read(&mut [0])).await.unwrap().unwrap_or(0) == 0
}

#[tokio::test]
async fn a_body_at_the_limit_is_served_and_one_byte_more_is_refused() {
    let fixture = Fixture::start(UNTIMED).await;
    let (mut client, limit) = (fixture.connect().await, UNTIMED.body_bytes);
    assert!(client.call("/length", limit, 200).await.ends_with("7340032"));
    assert!(client.call("/length", limit + 1, 413).await.contains("limit of 7340032 bytes"));
    client.call("/length", 1, 200).await;

    client.send("/length", limit + 1, 0).await;
    client.expect(413).await;
}

#[tokio::test]
async fn a_chunked_body_is_held_to_the_same_limit() {
    let fixture = Fixture::start(Limits { body_bytes: 4, ..UNTIMED }).await;
    let mut client = fixture.connect().await;
    client
        .write("POST /length HTTP/1.1\r\nhost: test\r\ntransfer-encoding: chunked\r\n\r\n3\r\nabc\r\n2\r\nde\r\n")
        .await;
    client.expect(413).await;
}

#[tokio::test]
async fn past_the_concurrency_limit_it_sheds_and_then_recovers() {
    let fixture = Fixture::start(Limits { handlers: 1, ..UNTIMED }).await;
    let (mut first, mut second) = (fixture.occupy(0).await, fixture.connect().await);
    assert!(second.call("/length", 1, 429).await.contains("retry-after: 1"));
    fixture.release.add_permits(1);
    first.expect(200).await;
    second.call("/length", 1, 200).await;
}

#[tokio::test]
async fn large_bodies_share_a_budget_that_small_ones_do_not_need() {
    let fixture = Fixture::start(Limits { shared_bytes: 1 << 20, ..UNTIMED }).await;
    let (mut large, mut other) = (fixture.occupy(1 << 20).await, fixture.connect().await);
    other.call("/length", 512 << 10, 429).await;
    other.call("/length", 32 << 10, 200).await;
    fixture.release.add_permits(1);
    large.expect(200).await;
    other.call("/length", 512 << 10, 200).await;
}

#[tokio::test]
async fn a_slow_body_holds_no_handler() {
    let fixture = Fixture::start(Limits { handlers: 1, ..UNTIMED }).await;
    let mut slow = fixture.connect().await;
    slow.send("/length", 2, 1).await;
    fixture.connect().await.call("/length", 1, 200).await;
    slow.write("x").await;
    slow.expect(200).await;
}

#[tokio::test]
async fn whatever_stalls_is_ended() {
    let mut client = Fixture::start(Limits { body_time: SHORT, ..UNTIMED }).await.connect().await;
    client.send("/length", 2, 1).await;
    client.expect(408).await;

    let mut client = Fixture::start(Limits { handler_time: SHORT, ..UNTIMED }).await.connect().await;
    client.call("/wait", 0, 503).await;

    for limits in [Limits { handshake_time: SHORT, ..UNTIMED }, Limits { idle_time: SHORT, ..UNTIMED }] {
        assert!(hung_up(TcpStream::connect(Fixture::start(limits).await.address).await.unwrap()).await);
    }
}

#[tokio::test]
async fn a_panic_costs_one_request_and_frees_its_slot() {
    let mut client = Fixture::start(Limits { handlers: 1, ..UNTIMED }).await.connect().await;
    client.call("/panic", 0, 500).await;
    client.call("/length", 1, 200).await;
}

#[tokio::test]
async fn unfinished_handshakes_displace_only_each_other() {
    let fixture = Fixture::start(Limits { connections: 4, ..UNTIMED }).await;
    let mut regular = fixture.connect().await;
    regular.call("/length", 1, 200).await;
    let mut silent = Vec::new();
    for _ in 0..20 {
        silent.push(TcpStream::connect(fixture.address).await.unwrap());
    }
    fixture.connect().await.call("/length", 1, 200).await;
    regular.call("/length", 1, 200).await;
    for socket in silent.drain(..16) {
        assert!(hung_up(socket).await);
    }
}

#[tokio::test]
async fn the_connection_idle_for_longest_makes_room() {
    let fixture = Fixture::start(Limits { connections: 2, ..UNTIMED }).await;
    let (mut busy, mut idle) = (fixture.connect().await, fixture.connect().await);
    busy.call("/length", 1, 200).await;
    idle.call("/length", 1, 200).await;
    busy.call("/length", 1, 200).await;
    let mut newcomer = fixture.connect().await;
    newcomer.call("/length", 1, 200).await;
    assert_eq!(idle.response().await, "");
    busy.call("/length", 1, 200).await;
}

#[tokio::test]
async fn shutdown_sends_clients_away_and_finishes_what_has_begun() {
    let fixture = Fixture::start(UNTIMED).await;
    let (mut begun, mut idle) = (fixture.occupy(0).await, fixture.connect().await);
    fixture.port.send_clients_away();
    assert!(fixture.connect().await.call("/length", 1, 200).await.contains("connection: close"));

    fixture.port.close();
    assert_eq!(idle.response().await, "");
    assert!(!fixture.serving.is_finished());
    fixture.release.add_permits(1);
    begun.expect(200).await;
    timeout(PATIENCE, fixture.serving).await.unwrap().unwrap();
}

#[tokio::test]
async fn a_client_ca_leaves_only_conversion_to_strangers() {
    let [ours, theirs] = [(); 2].map(|()| {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, ours.pem()).unwrap();
    let fixture = Fixture::start_with(UNTIMED, Some(file.path().into())).await;
    let signed_by = |ca| {
        let key = KeyPair::generate().unwrap();
        let chain = vec![CertificateParams::default().signed_by(&key, ca).unwrap().der().clone()];
        fixture.trust().with_client_auth_cert(chain, PrivateKeyDer::Pkcs8(key.serialize_der().into())).unwrap()
    };

    fixture.connect_with(signed_by(&ours)).await.call("/length", 1, 200).await;
    assert_eq!(fixture.connect_with(signed_by(&theirs)).await.response().await, "");
    let mut stranger = fixture.connect().await;
    assert!(stranger.call("/length", 1, 403).await.contains("client certificate"));
    stranger.call("/convert", 1, 200).await;
}
