//! The conversion webhook.
//!
//! Objects are held as text, since a list can have thousands and a tree takes ten times the room. `RawValue` would not
//! do: it refuses a key that [`tree`] takes, and one object with that key would fail its whole list.

use axum::body::Bytes;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Deserializer};
use serde_json::json;

use super::wire::{self, Malformed};
use crate::api::{convert, tree};

#[derive(Deserialize)]
struct ConversionRequest {
    uid: String,
    #[serde(rename = "desiredAPIVersion")]
    api_version: String,
    objects: Vec<ObjectText>,
}

struct ObjectText(String);

impl<'de> Deserialize<'de> for ObjectText {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        tree::deserialize(deserializer).map(|object| ObjectText(object.to_string()))
    }
}

pub async fn handle(body: Bytes) -> Result<Response, Malformed> {
    let ConversionRequest { uid, api_version, objects } = wire::read(&body, "a ConversionReview")?;
    let converted =
        objects.into_iter().map(|object| Ok(convert::to_version(tree::parse(&object.0)?, &api_version)?.to_string()));
    let (result, objects) = match converted.collect::<anyhow::Result<Vec<_>>>() {
        Ok(objects) => (json!({"status": "Success"}), objects.join(",")),
        Err(error) => (json!({"status": "Failure", "message": error.to_string()}), String::new()),
    };
    let response = format!(r#"{{"uid":{},"result":{result},"convertedObjects":[{objects}]}}"#, json!(uid));
    let review =
        format!(r#"{{"apiVersion":"apiextensions.k8s.io/v1","kind":"ConversionReview","response":{response}}}"#);
    Ok(([(header::CONTENT_TYPE, "application/json")], review).into_response())
}
