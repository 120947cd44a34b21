//! An AdmissionReview on the wire. Objects stay text until someone needs them.

use std::borrow::Cow;

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::api::Kind;

#[derive(Deserialize)]
struct Envelope<T> {
    request: T,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AdmissionRequest<'a> {
    #[serde(borrow)]
    pub uid: Cow<'a, str>,
    #[serde(borrow)]
    pub kind: GroupVersionKind<'a>,
    pub operation: Operation,
    #[serde(borrow)]
    pub user_info: &'a RawValue,
    #[serde(borrow)]
    pub object: Option<&'a RawValue>,
    #[serde(borrow)]
    pub old_object: Option<&'a RawValue>,
    pub dry_run: Option<bool>,
}

#[derive(Deserialize)]
pub struct GroupVersionKind<'a> {
    #[serde(borrow)]
    group: Cow<'a, str>,
    #[serde(borrow)]
    pub version: Cow<'a, str>,
    #[serde(borrow)]
    kind: Cow<'a, str>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Operation {
    Create,
    Update,
    Delete,
    Connect,
}

/// A request that is no review, with what is wrong with it.
pub struct Malformed(pub String);

impl IntoResponse for Malformed {
    fn into_response(self) -> Response {
        (StatusCode::BAD_REQUEST, format!("{}\n", self.0)).into_response()
    }
}

/// The `request` of a review of this type.
pub fn read<'a, T: Deserialize<'a>>(body: &'a [u8], review: &str) -> Result<T, Malformed> {
    serde_json::from_slice::<Envelope<T>>(body).map(|envelope| envelope.request).map_err(|error| {
        let cause = error.to_string();
        Malformed(format!("the body is not {review} with a request: {}", &cause[..cause.floor_char_boundary(200)]))
    })
}

impl<'a> AdmissionRequest<'a> {
    pub fn read(body: &'a [u8]) -> Result<AdmissionRequest<'a>, Malformed> {
        read(body, "an AdmissionReview")
    }

    pub fn created_secret(&self) -> Option<&'a RawValue> {
        let is_secret = Kind::find(&self.kind.group, &self.kind.kind) == Some(Kind::Secret);
        self.object.filter(|_| is_secret && self.operation == Operation::Create)
    }

    /// The object that is being written, and its kind. None if there is nothing of ours to look at.
    pub fn written(&self) -> Result<Option<(Kind, &'a RawValue)>, Malformed> {
        let kind = Kind::find(&self.kind.group, &self.kind.kind);
        let kind = kind.filter(|kind| *kind != Kind::Secret && kind.versions().contains(&self.kind.version.as_ref()));
        match (self.operation, kind, self.object, self.old_object) {
            (Operation::Delete | Operation::Connect, ..) | (_, None, ..) => Ok(None),
            (_, _, None, _) => Err(Malformed("the review has no request.object".into())),
            (Operation::Update, .., None) => Err(Malformed("the review of an update has no request.oldObject".into())),
            (_, Some(kind), Some(object), _) => Ok(Some((kind, object))),
        }
    }
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AdmissionResponse {
    pub allowed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub patch_type: Option<&'static str>,
    /// In base64.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub patch: Option<String>,
}

impl AdmissionResponse {
    pub fn allow() -> AdmissionResponse {
        AdmissionResponse { allowed: true, ..AdmissionResponse::default() }
    }

    pub fn to(self, request: &AdmissionRequest) -> Response {
        #[derive(Serialize)]
        struct Addressed<'a> {
            uid: &'a str,
            #[serde(flatten)]
            response: AdmissionResponse,
        }
        respond("admission.k8s.io/v1", "AdmissionReview", &Addressed { uid: &request.uid, response: self })
    }
}

pub fn respond(api_version: &str, kind: &str, response: &impl Serialize) -> Response {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Review<'a, T> {
        api_version: &'a str,
        kind: &'a str,
        response: T,
    }
    let body = serde_json::to_vec(&Review { api_version, kind, response }).unwrap_or_default();
    ([(header::CONTENT_TYPE, header::HeaderValue::from_static("application/json"))], body).into_response()
}
