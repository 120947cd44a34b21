//! The conversion webhook.

use axum::body::Bytes;
use axum::response::Response;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::wire::{self, Malformed};
use crate::api::convert;

#[derive(Deserialize)]
struct ConversionRequest<'a> {
    uid: String,
    #[serde(rename = "desiredAPIVersion")]
    api_version: String,
    #[serde(borrow)]
    objects: Vec<&'a RawValue>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ConversionResponse {
    uid: String,
    result: Value,
    converted_objects: Vec<Box<RawValue>>,
}

pub async fn handle(body: Bytes) -> Result<Response, Malformed> {
    let request: ConversionRequest = wire::read(&body, "a ConversionReview")?;
    // One at a time, since a list can hold thousands and a tree takes ten times the room of its text.
    let converted = request.objects.iter().map(|object| -> anyhow::Result<_> {
        Ok(to_raw_value(&convert::to_version(serde_json::from_str(object.get())?, &request.api_version)?)?)
    });
    let (result, converted_objects) = match converted.collect() {
        Ok(objects) => (json!({"status": "Success"}), objects),
        Err(error) => (json!({"status": "Failure", "message": error.to_string()}), Vec::new()),
    };
    Ok(wire::respond(
        "apiextensions.k8s.io/v1",
        "ConversionReview",
        &ConversionResponse { uid: request.uid, result, converted_objects },
    ))
}
