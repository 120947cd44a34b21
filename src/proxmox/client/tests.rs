//! The client against scripted HTTPS servers, for the replies that no Proxmox would give on request.

use parking_lot::Mutex;
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use super::super::access::tests::access;
use super::*;

struct Server {
    url: String,
    requests: Arc<Mutex<Vec<String>>>,
}

/// Answers each connection with the next reply, and once they run out, hangs up after reading the request.
async fn server(replies: &[String]) -> Server {
    let issued = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let key = PrivatePkcs8KeyDer::from(issued.signing_key.serialize_der());
    let config = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![issued.cert.der().clone()], key.into())
        .unwrap();
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let server = Server { url: format!("https://{}", listener.local_addr().unwrap()), requests: Arc::default() };
    let (requests, replies) = (server.requests.clone(), replies.to_vec());
    tokio::spawn(async move {
        let mut replies = replies.into_iter();
        loop {
            let Ok(mut stream) = acceptor.accept(listener.accept().await.unwrap().0).await else { continue };
            let mut request = vec![0; 8192];
            let length = stream.read(&mut request).await.unwrap();
            requests.lock().push(String::from_utf8_lossy(&request[..length]).into());
            let _ = stream.write_all(replies.next().unwrap_or_default().as_bytes()).await;
            let _ = stream.shutdown().await;
        }
    });
    server
}

fn reply(status: &str, body: &str) -> String {
    format!("HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}

fn ok() -> String {
    reply("200 OK", r#"{"data": null}"#)
}

fn client(url: &str, endpoints: &[String]) -> Client {
    Client::new(access(&[("url", url)], true).unwrap().with_endpoints(endpoints).unwrap(), Arc::default()).unwrap()
}

fn read() -> Call {
    Call::get("test", &["version"])
}

fn write() -> Call {
    Call::new("test", Method::POST, &["storage"])
}

#[tokio::test]
async fn a_write_that_may_have_run_is_not_repeated_but_a_read_is() {
    let (deaf, good) = (server(&[]).await, server(&[ok()]).await);
    let client = client(&deaf.url, std::slice::from_ref(&good.url));
    assert!(matches!(client.tell(write()).await, Err(Error::OutcomeUnknown(_))));
    assert_eq!(good.requests.lock().len(), 0);
    assert_eq!(client.tell(read()).await, Ok(()));
}

#[tokio::test]
async fn a_write_fails_over_from_a_closed_port_and_later_calls_stay_there() {
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let (url, good) = (format!("https://{}", closed.local_addr().unwrap()), server(&[ok()]).await);
    assert_eq!(client(&url, &[]).tell(write()).await, Err(Error::Unreachable("the connection was refused")));
    let client = client(&url, std::slice::from_ref(&good.url));
    assert_eq!(client.tell(write()).await, Ok(()));
    assert_eq!(client.shared.preferred.load(Relaxed), 1);
}

#[tokio::test]
async fn only_a_server_that_has_answered_like_proxmox_is_quoted() {
    let refusal = reply("500 storage 'a' does not exist hunter2", "");
    let server = server(&[refusal.clone(), reply("200 OK", "private"), ok(), refusal]).await;
    let client = client(&server.url, &[]);
    assert_eq!(client.tell(read()).await, Err(Error::DoesNotExist("HTTP 500".into())));
    assert_eq!(client.tell(read()).await, Err(Error::NotProxmox("the reply has another shape".into())));
    assert_eq!(client.tell(read()).await, Ok(()));
    assert_eq!(client.tell(read()).await, Err(Error::DoesNotExist("storage 'a' does not exist (secret)".into())));
}

#[tokio::test]
async fn a_redirect_is_not_followed_and_an_oversized_reply_is_not_read() {
    let elsewhere = server(&[ok()]).await;
    let redirect = format!("HTTP/1.1 302 Found\r\nConnection: close\r\nLocation: {}\r\n\r\n", elsewhere.url);
    let server = server(&[redirect, "HTTP/1.1 200 OK\r\nContent-Length: 99999999999\r\n\r\n".into()]).await;
    let client = client(&server.url, &[]);
    assert_eq!(client.tell(read()).await, Err(Error::NotProxmox("HTTP 302".into())));
    assert_eq!(client.tell(read()).await, Err(Error::NotProxmox("the reply is longer than 32 MiB".into())));
    assert_eq!(elsewhere.requests.lock().len(), 0);
}

#[tokio::test]
async fn proxmox_statuses_say_whether_a_write_ran() {
    let server = server(&["401 No", "403 No", "595 No", "596 No", "597 No"].map(|status| reply(status, ""))).await;
    let client = client(&server.url, &[]);
    for label in ["unauthorized", "forbidden", "unreachable", "unknown", "unknown"] {
        assert_eq!(client.tell(write()).await.unwrap_err().label(), label);
    }
}

#[tokio::test]
async fn names_and_values_stay_text() {
    let server = server(&[ok()]).await;
    let client = client(&server.url, &[]);
    for name in ["..", "a/b", ""] {
        assert!(matches!(client.tell(Call::get("test", &["nodes", name])).await, Err(Error::Invalid(_))));
    }
    let call = Call::get("test", &["a?b#c"]).then("s:iso/x.iso").with("tags", "a;b=c&d").with_flag("full", true);
    client.tell(call).await.unwrap();
    let expected = "GET /api2/json/a%3Fb%23c/s%3Aiso%2Fx.iso?tags=a%3Bb%3Dc%26d&full=1 HTTP/1.1";
    assert_eq!(server.requests.lock()[0].lines().next(), Some(expected));
}

#[tokio::test]
async fn an_unknown_certificate_never_sees_the_token() {
    let server = server(&[ok()]).await;
    let client = Client::new(access(&[("url", &server.url)], false).unwrap(), Arc::default()).unwrap();
    assert!(matches!(client.tell(read()).await, Err(Error::Tls(why)) if why.contains("root_ca")));
    assert_eq!(server.requests.lock().len(), 0);
}
