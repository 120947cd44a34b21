//! The least that a webhook can do: axum on rustls, parsing the review and allowing it. It runs as a process of its own,
//! so that its CPU time can be read as proxgate's is.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use axum::routing::post;
use axum::{Json, Router};
use base64::prelude::{BASE64_STANDARD, Engine};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::PrivatePkcs8KeyDer;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use crate::client::Webhook;

const AS_FLOOR: &str = "MEASURE_AS_FLOOR";

/// Starts it. It ends when the child's standard input is closed, as dropping the child does.
pub fn start() -> (Webhook, Child) {
    let mut command = Command::new(std::env::current_exe().expect("the path of this program"));
    let mut child = command.env(AS_FLOOR, "1").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("a child");
    let mut line = String::new();
    BufReader::new(child.stdout.take().expect("a pipe")).read_line(&mut line).expect("the floor's address");
    let (address, certificate) = line.trim().split_once(' ').expect("an address and a certificate");
    (Webhook::new(child.id(), address, &BASE64_STANDARD.decode(certificate).expect("base64")), child)
}

/// In the child, this never returns.
pub fn serve_if_asked() {
    if std::env::var_os(AS_FLOOR).is_some() {
        let runtime = tokio::runtime::Runtime::new().expect("a runtime");
        runtime.spawn(serve());
        std::io::stdin().read_to_end(&mut Vec::new()).ok();
        std::process::exit(0);
    }
}

async fn serve() {
    let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).expect("a certificate");
    let key = PrivatePkcs8KeyDer::from(issued.signing_key.serialize_der());
    let config = rustls::ServerConfig::builder_with_provider(default_provider().into());
    let config = config.with_safe_default_protocol_versions().expect("TLS").with_no_client_auth();
    let config = config.with_single_cert(vec![issued.cert.der().clone()], key.into()).expect("a matching key");
    let acceptor = TlsAcceptor::from(Arc::new(config));
    let router: Router = Router::new().route("/validate", post(allow)).with_state(());

    let listener = TcpListener::bind("127.0.0.1:0").await.expect("a port on loopback");
    println!("{} {}", listener.local_addr().expect("an address"), BASE64_STANDARD.encode(issued.cert.pem()));
    while let Ok((socket, _)) = listener.accept().await {
        let (acceptor, service) = (acceptor.clone(), TowerToHyperService::new(router.clone()));
        tokio::spawn(async move {
            socket.set_nodelay(true).ok()?;
            let stream = TokioIo::new(acceptor.accept(socket).await.ok()?);
            auto::Builder::new(TokioExecutor::new()).serve_connection(stream, service).await.ok()
        });
    }
}

async fn allow(Json(review): Json<Value>) -> Json<Value> {
    let response = json!({"uid": review["request"]["uid"], "allowed": true});
    Json(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
}
