//! One listening port: accepts connections and speaks HTTP/1.1 and HTTP/2 on them, with or without TLS.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::Router;
use axum::http::{HeaderValue, Request, Version, header};
use axum::response::Response;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;
use tracing::{debug, warn};

use super::connections::{Connections, OpenConnection};
use super::limits::{LimitedRouter, Limits, Rejection};
use super::metrics;
use super::tls::Tls;

pub(super) const CONVERT_PATH: &str = "/convert";
const HEADER_BYTES: u32 = 16 << 10;
const READ_BUFFER_BYTES: usize = 64 << 10;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

type Stream = Either<TcpStream, TlsStream<TcpStream>>;

pub(super) struct Port {
    tls: Option<Arc<Tls>>,
    limits: Limits,
    service: LimitedRouter,
    connections: Connections,
    protocols: auto::Builder<TokioExecutor>,
    leaving: AtomicBool,
    closed: CancellationToken,
}

impl Port {
    pub fn new(router: Router, tls: Option<Arc<Tls>>, limits: Limits) -> Arc<Self> {
        let mut protocols = auto::Builder::new(TokioExecutor::new());
        protocols.http1().max_buf_size(READ_BUFFER_BYTES);
        protocols.http2().max_header_list_size(HEADER_BYTES);
        Arc::new(Self {
            tls,
            limits,
            service: LimitedRouter::new(router, limits),
            connections: Connections::new(limits.connections),
            protocols,
            leaving: AtomicBool::new(false),
            closed: CancellationToken::new(),
        })
    }

    /// Keeps answering, but asks each client to reconnect, which takes it to another replica.
    pub fn send_clients_away(&self) {
        self.leaving.store(true, Relaxed);
    }

    /// Stops accepting. [`Self::serve`] ends once the requests in progress are answered.
    pub fn close(&self) {
        self.closed.cancel();
    }

    pub async fn serve(self: Arc<Self>, listener: TcpListener) {
        let mut open = JoinSet::new();
        loop {
            tokio::select! {
                () = self.closed.cancelled() => break,
                Some(_) = open.join_next() => {}
                accepted = listener.accept() => match accepted {
                    Ok((socket, _)) => {
                        let connection = self.connections.open(self.limits.connection_bytes);
                        open.spawn(self.clone().run_connection(socket, connection));
                    }
                    Err(error) => {
                        warn!(%error, "cannot accept a connection");
                        sleep(ACCEPT_PAUSE).await;
                    }
                },
            }
        }
        drop(listener);
        while open.join_next().await.is_some() {}
    }

    async fn run_connection(self: Arc<Self>, socket: TcpStream, connection: Arc<OpenConnection>) {
        tokio::select! {
            () = self.serve_http(socket, &connection) => {}
            () = connection.expired(self.limits.idle_time) => {}
        }
        self.connections.close(&connection);
    }

    async fn serve_http(self: &Arc<Self>, socket: TcpStream, connection: &Arc<OpenConnection>) {
        // A token of its own, so that connections do not contend for the lock of a shared one at every poll.
        let closed = self.closed.child_token();
        let Some(Some(stream)) = closed.run_until_cancelled(self.handshake(socket)).await else { return };
        let is_unauthenticated =
            matches!((&self.tls, &stream), (Some(tls), Either::Right(stream)) if !tls.knows(stream.get_ref().1));
        let (port, connection) = (self.clone(), connection.clone());
        let service = service_fn(move |request| port.clone().answer(request, connection.clone(), is_unauthenticated));
        let mut http = pin!(self.protocols.serve_connection(TokioIo::new(stream), service));
        let outcome = match closed.run_until_cancelled(http.as_mut()).await {
            Some(outcome) => outcome,
            None => {
                http.as_mut().graceful_shutdown();
                http.await
            }
        };
        if let Err(error) = outcome {
            debug!(%error, "a connection ended badly");
        }
    }

    async fn handshake(&self, socket: TcpStream) -> Option<Stream> {
        socket.set_nodelay(true).ok()?;
        let Some(tls) = &self.tls else { return Some(Either::Left(socket)) };
        let peer = socket.peer_addr().ok()?;
        let error = match timeout(self.limits.handshake_time, tls.acceptor().accept(socket)).await {
            Ok(Ok(stream)) => return Some(Either::Right(stream)),
            Ok(Err(error)) => error,
            Err(elapsed) => elapsed.into(),
        };
        metrics::refusal("handshake");
        debug!(%peer, %error, "a TLS handshake failed");
        None
    }

    async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
        connection: Arc<OpenConnection>,
        is_unauthenticated: bool,
    ) -> Result<Response, Infallible> {
        connection.touch();
        let version = request.version();
        // The API server cannot be given a client certificate for conversion, which only hands back what it was sent.
        let mut response = if is_unauthenticated && request.uri().path() != CONVERT_PATH {
            self.service.refuse_unread(Rejection::NoClientCertificate, version, request.into_body())
        } else {
            self.service.answer(request, &connection.allowance).await
        };
        if response.status().is_success() {
            self.connections.prove(&connection);
        }
        if self.leaving.load(Relaxed) && version < Version::HTTP_2 {
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        Ok(response)
    }
}

#[cfg(test)]
mod tests;
