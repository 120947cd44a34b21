//! The defaulting webhook. It runs before the schema is checked, so the object may hold anything.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::State;
use axum::response::Response;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::secret_owner;
use super::wire::{AdmissionRequest, AdmissionResponse, Malformed};
use crate::api::{self, Object, Unread, tree};
use crate::defaults;
use crate::sources::{SharedStore, Validator};

pub async fn handle(
    State((validator, store)): State<(Arc<Validator>, SharedStore)>,
    body: Bytes,
) -> Result<Response, Malformed> {
    let request = AdmissionRequest::read(&body)?;
    let additions = if let Some((kind, written)) = request.written()? {
        let object = tree::parse(written.get()).unwrap_or_default();
        defaults::missing(kind, &object, &validator.policy.storage_root)
    } else if let Some(secret) = request.created_secret() {
        let secret: Object<Unread> = api::json::parse(secret.get()).unwrap_or_default();
        secret_owner::corrections(&secret.metadata, &store.read())
    } else {
        Vec::new()
    };
    let mut response = AdmissionResponse::allow();
    if !additions.is_empty() {
        let patch: Value =
            additions.into_iter().map(|(path, value)| json!({"op": "add", "path": path, "value": value})).collect();
        (response.patch_type, response.patch) = (Some("JSONPatch"), Some(BASE64_STANDARD.encode(patch.to_string())));
    }
    Ok(response.to(&request))
}
