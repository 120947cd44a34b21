//! The defaulting webhook. It runs before the schema is checked, so the object may hold anything.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::State;
use axum::response::Response;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::wire::{AdmissionRequest, AdmissionResponse, Malformed};
use crate::api::tree;
use crate::defaults;
use crate::sources::Validator;

pub async fn handle(State(validator): State<Arc<Validator>>, body: Bytes) -> Result<Response, Malformed> {
    let request = AdmissionRequest::read(&body)?;
    let mut response = AdmissionResponse::allow();
    if let Some((kind, written)) = request.written()? {
        let object = tree::parse(written.get()).unwrap_or_default();
        let additions = defaults::missing(kind, &object, &validator.policy.storage_root);
        if !additions.is_empty() {
            let patch: Value =
                additions.into_iter().map(|(path, value)| json!({"op": "add", "path": path, "value": value})).collect();
            (response.patch_type, response.patch) =
                (Some("JSONPatch"), Some(BASE64_STANDARD.encode(patch.to_string())));
        }
    }
    Ok(response.to(&request))
}
