//! The validation service: `check` over HTTP, on nothing but the request.

use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Json, Response};
use axum::routing::{get, post};
use serde_json::Value;
use tokio::sync::Semaphore;

use super::read::{ReadError, Text};
use super::report::{Report, UNREADABLE};
use super::{DEFAULT_NAMESPACE, Known, Manifests, run};
use crate::rules::Policy;

const OPENAPI: &str = include_str!("openapi.yaml");
const FILE_NAME: &str = "<request>";
/// Each request that is being validated holds its objects in memory, so more cores do not raise this.
const MOST_AT_ONCE: usize = 4;

struct Service {
    policy: Policy,
    turns: Arc<Semaphore>,
}

/// The server in front of it bounds the size of a body, the requests that wait, and for how long.
pub fn router(policy: Policy) -> Router {
    let turns = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_AT_ONCE);
    let service = Arc::new(Service { policy, turns: Arc::new(Semaphore::new(turns)) });
    Router::new().route("/v1/check", post(check)).route("/v1/openapi.json", get(openapi)).with_state(service)
}

async fn check(State(service): State<Arc<Service>>, body: Bytes) -> Result<Response, StatusCode> {
    let turn = service.turns.clone().acquire_owned().await.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
    let known = Known::default();
    let _stop_with_the_request = known.abandoned.clone().drop_guard();
    let work = tokio::task::spawn_blocking(move || {
        // Held here, the turn lasts until the work has really stopped.
        let _turn = turn;
        let report = report_on(body.into(), &service.policy, known);
        let is_unreadable = report.findings.iter().any(|finding| finding.rule == UNREADABLE);
        let status = if is_unreadable { StatusCode::BAD_REQUEST } else { StatusCode::OK };
        Some((status, [(header::CONTENT_TYPE, "application/json")], report.to_json().ok()? + "\n").into_response())
    });
    work.await.ok().flatten().ok_or(StatusCode::INTERNAL_SERVER_ERROR)
}

fn report_on(body: Vec<u8>, policy: &Policy, mut known: Known) -> Report {
    let mut manifests = Manifests::new(policy, DEFAULT_NAMESPACE);
    manifests.foreign.ignores_crds = true;
    if body.trim_ascii().is_empty() {
        let error =
            ReadError::new(0, "the request has no body").hint("send the manifests, as with curl --data-binary @FILE");
        manifests.refuse(FILE_NAME, &Text::default(), None, error);
    }
    manifests.add(FILE_NAME.into(), Ok(body));
    known.apply(&manifests);
    run(&manifests, &known)
}

async fn openapi() -> Result<Json<Value>, StatusCode> {
    serde_saphyr::from_str(OPENAPI).map(Json).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
}
