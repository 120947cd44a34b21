//! What one request may cost, and the answer when it would cost more.
//!
//! A body is read whole before the request takes one of the handlers' slots, so a slow sender holds only memory.
//! That is why the limits on the body are not tower layers: those act on a body while its handler is already running.

use std::any::Any;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::DefaultBodyLimit;
use axum::http::{HeaderValue, Request, StatusCode, Version, header};
use axum::response::{IntoResponse, Response};
use hyper::body::{Body as _, Incoming};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use tower::timeout::Timeout;
use tower::{ServiceBuilder, ServiceExt};
use tower_http::catch_panic::{CatchPanic, CatchPanicLayer, ResponseForPanic};

use super::metrics;

/// What a request is taken to hold before its body: headers, buffers and its task.
const REQUEST_OVERHEAD: usize = 8 << 10;

#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub body_bytes: usize,
    /// What each connection's requests may hold, whatever the others hold. An ordinary review fits.
    pub connection_bytes: usize,
    /// What all requests together may hold beyond that.
    pub shared_bytes: usize,
    pub handlers: usize,
    pub connections: usize,
    pub handshake_time: Duration,
    pub body_time: Duration,
    pub handler_time: Duration,
    pub idle_time: Duration,
}

impl Limits {
    pub const WEBHOOK: Self = Self {
        // The API server takes objects of up to 3 MiB, and the review of an update holds two.
        body_bytes: 7 << 20,
        connection_bytes: 64 << 10,
        shared_bytes: 64 << 20,
        handlers: 512,
        connections: 1024,
        handshake_time: Duration::from_secs(10),
        body_time: Duration::from_secs(10),
        handler_time: Duration::from_secs(10),
        // The API server drops an idle connection after 90 s. Closing first could cross a request on its way.
        idle_time: Duration::from_secs(120),
    };

    pub const PROBES: Self = Self { body_bytes: 0, shared_bytes: 0, connections: 64, ..Self::WEBHOOK };
}

/// A router behind the limits.
pub(super) struct LimitedRouter {
    router: Timeout<CatchPanic<Router, PanicAnswer>>,
    limits: Limits,
    handlers: Semaphore,
    shared_bytes: Arc<Semaphore>,
}

pub(super) enum Rejection {
    NoClientCertificate,
    TooLarge,
    BrokenBody,
    SlowBody,
    Overloaded,
    SlowHandler,
}

/// The memory that one request holds, given back when this is dropped.
#[derive(Default)]
struct Charge {
    own: Option<OwnedSemaphorePermit>,
    shared: Option<OwnedSemaphorePermit>,
}

impl LimitedRouter {
    pub fn new(router: Router, limits: Limits) -> Self {
        let layers = ServiceBuilder::new().timeout(limits.handler_time).layer(CatchPanicLayer::custom(PanicAnswer));
        Self {
            // Builds each route's service now, rather than for every request.
            router: layers.service(router.with_state(())),
            limits,
            handlers: Semaphore::new(limits.handlers),
            shared_bytes: Arc::new(Semaphore::new(limits.shared_bytes)),
        }
    }

    pub async fn answer(&self, request: Request<Incoming>, allowance: &Arc<Semaphore>) -> Response {
        let (head, mut incoming) = request.into_parts();
        let mut charge = Charge::default();
        let read = timeout(self.limits.body_time, self.read(&mut incoming, &mut charge, allowance)).await;
        let outcome = match read {
            Ok(Ok(body)) => self.handle(Request::from_parts(head, body.into())).await,
            Ok(Err(rejection)) => return self.refuse_unread(rejection, head.version, incoming),
            Err(_) => Err(Rejection::SlowBody),
        };
        match outcome {
            Ok(response) if charge.shared.is_some() => hold_until_sent(response, charge).await,
            Ok(response) => response,
            Err(rejection) => self.refuse(rejection),
        }
    }

    async fn read(
        &self,
        body: &mut Incoming,
        charge: &mut Charge,
        allowance: &Arc<Semaphore>,
    ) -> Result<Vec<u8>, Rejection> {
        if body.size_hint().lower() > self.limits.body_bytes as u64 {
            return Err(Rejection::TooLarge);
        }
        charge.add(REQUEST_OVERHEAD, allowance, &self.shared_bytes)?;
        let mut whole = Vec::new();
        while let Some(frame) = poll_fn(|cx| Pin::new(&mut *body).poll_frame(cx)).await {
            let Ok(data) = frame.map_err(|_| Rejection::BrokenBody)?.into_data() else { continue };
            if whole.len() + data.len() > self.limits.body_bytes {
                return Err(Rejection::TooLarge);
            }
            charge.add(data.len(), allowance, &self.shared_bytes)?;
            whole.extend_from_slice(&data);
        }
        Ok(whole)
    }

    async fn handle(&self, mut request: Request<Body>) -> Result<Response, Rejection> {
        let _slot = self.handlers.try_acquire().map_err(|_| Rejection::Overloaded)?;
        // axum's own limit of 2 MB is below ours. Lifting it costs an allocation, so that is done only for large bodies.
        if request.body().size_hint().lower() > self.limits.connection_bytes as u64 {
            DefaultBodyLimit::disable().apply(&mut request);
        }
        // A router cannot fail, so an error is the timeout's.
        let response = self.router.clone().oneshot(request).await.map_err(|_| Rejection::SlowHandler)?;
        Ok(response.map(Body::new))
    }

    /// Refuses a request whose body is still arriving.
    pub fn refuse_unread(&self, rejection: Rejection, version: Version, rest: Incoming) -> Response {
        if version < Version::HTTP_2 {
            tokio::spawn(timeout(self.limits.body_time, discard(rest)));
        }
        self.refuse(rejection)
    }

    fn refuse(&self, rejection: Rejection) -> Response {
        let Limits { body_bytes, body_time, handler_time, .. } = self.limits;
        let (status, reason, message) = match rejection {
            Rejection::NoClientCertificate => (
                StatusCode::FORBIDDEN,
                "no_client_certificate",
                "a client certificate under --client-ca is needed".into(),
            ),
            Rejection::TooLarge => (
                StatusCode::PAYLOAD_TOO_LARGE,
                "too_large",
                format!("the body is over the limit of {body_bytes} bytes"),
            ),
            Rejection::BrokenBody => {
                (StatusCode::BAD_REQUEST, "broken_body", "the body is cut short or badly framed".into())
            }
            Rejection::SlowBody => {
                (StatusCode::REQUEST_TIMEOUT, "slow_body", format!("the body did not arrive within {body_time:?}"))
            }
            Rejection::Overloaded => {
                (StatusCode::TOO_MANY_REQUESTS, "overloaded", "proxgate is overloaded; try again".into())
            }
            Rejection::SlowHandler => (
                StatusCode::SERVICE_UNAVAILABLE,
                "slow_handler",
                format!("proxgate had no answer within {handler_time:?}"),
            ),
        };
        metrics::refusal(reason);
        let mut response = (status, message + "\n").into_response();
        if status == StatusCode::TOO_MANY_REQUESTS {
            // With this header the API server tries again by itself, and the user's apply is only delayed.
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response
    }
}

/// The answer of a handler that panicked.
#[derive(Clone)]
struct PanicAnswer;

impl ResponseForPanic for PanicAnswer {
    type ResponseBody = Body;

    fn response_for_panic(&mut self, _: Box<dyn Any + Send>) -> Response {
        metrics::refusal("panic");
        (StatusCode::INTERNAL_SERVER_ERROR, "a bug in proxgate; see its log\n").into_response()
    }
}

impl Charge {
    fn add(&mut self, bytes: usize, own: &Arc<Semaphore>, shared: &Arc<Semaphore>) -> Result<(), Rejection> {
        let bytes = u32::try_from(bytes).map_err(|_| Rejection::TooLarge)?;
        for (held, budget) in [(&mut self.own, own), (&mut self.shared, shared)] {
            if let Ok(more) = budget.clone().try_acquire_many_owned(bytes) {
                match held {
                    Some(held) => held.merge(more),
                    None => *held = Some(more),
                }
                return Ok(());
            }
        }
        Err(Rejection::Overloaded)
    }
}

/// Reads and drops the rest of a refused body. Closing a socket with unread data resets it, and a client that is still
/// sending would never see our answer.
async fn discard(mut body: Incoming) {
    while let Some(Ok(_)) = poll_fn(|cx| Pin::new(&mut body).poll_frame(cx)).await {}
}

/// Keeps the request's memory charged until its answer is sent. That can be as large, and a client may be slow to read it.
async fn hold_until_sent(response: Response, charge: Charge) -> Response {
    struct Held {
        body: Bytes,
        _charge: Charge,
    }
    impl AsRef<[u8]> for Held {
        fn as_ref(&self) -> &[u8] {
            &self.body
        }
    }

    let (head, body) = response.into_parts();
    match axum::body::to_bytes(body, usize::MAX).await {
        Ok(body) => Response::from_parts(head, Bytes::from_owner(Held { body, _charge: charge }).into()),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}
