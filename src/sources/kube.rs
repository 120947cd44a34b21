//! A Kubernetes client in JSON, by [`Kind`] and [`Key`], in whichever version the API server serves.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::{Method, Request, header};
use futures::future::BoxFuture;
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::SharedStore;
use crate::api::{Key, Kind, tree};
use crate::facts::Entry;

/// The name under which our writes are recorded. The webhook configurations know it too.
pub const FIELD_MANAGER: &str = "proxgate";

const TIMEOUT: Duration = Duration::from_secs(20);
/// This also bounds the open connections, since each call in flight needs one.
const MAX_IN_FLIGHT: usize = 16;
/// How long one answer of discovery serves the other kinds of its group.
const DISCOVERY_SHARED: Duration = Duration::from_secs(1);
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');
const JSON: &str = "application/json";
const MERGE_PATCH: &str = "application/merge-patch+json";

#[derive(Debug, thiserror::Error)]
pub enum KubeError {
    #[error("the API server has no kind {0}")]
    NotInstalled(Kind),
    #[error("{message}")]
    Refused { code: u16, message: String },
    #[error("the API server did not answer: {0}")]
    Unanswered(String),
}

impl KubeError {
    pub fn is_not_found(&self) -> bool {
        matches!(self, KubeError::Refused { code: 404, .. })
    }

    /// The object changed since it was read, or exists already.
    pub fn is_conflict(&self) -> bool {
        matches!(self, KubeError::Refused { code: 409, .. })
    }
}

type Result<T> = std::result::Result<T, KubeError>;

/// Cheap to clone. Every call ends within [`TIMEOUT`]. What a patch returns is in the store before the call returns.
#[derive(Clone)]
pub struct Kube {
    pub client: kube::Client,
    pub store: SharedStore,
    served: Arc<Mutex<HashMap<Kind, &'static str>>>,
    /// By the path of a group's version.
    discovered: Arc<Mutex<HashMap<String, Arc<Resources>>>>,
    in_flight: Arc<Semaphore>,
}

type Resources = tokio::sync::Mutex<Option<(Instant, Arc<[String]>)>>;

impl Kube {
    pub fn new(client: kube::Client, store: SharedStore) -> Kube {
        Kube {
            client,
            store,
            served: Arc::default(),
            discovered: Arc::default(),
            in_flight: Arc::new(Semaphore::new(MAX_IN_FLIGHT)),
        }
    }

    /// A copy with a limit of its own on calls in flight, so that its calls and this one's do not wait for each other.
    pub fn in_own_lane(&self) -> Kube {
        Kube { in_flight: Arc::new(Semaphore::new(MAX_IN_FLIGHT)), ..self.clone() }
    }

    /// The version in which we read and write a kind.
    pub async fn version(&self, kind: Kind) -> Result<&'static str> {
        let known = if kind.group().is_empty() { Some("v1") } else { self.served.lock().get(&kind).copied() };
        match known {
            Some(version) => Ok(version),
            None => self.discover(kind).await,
        }
    }

    /// Asks again which of the versions that we know is served.
    pub(super) async fn discover(&self, kind: Kind) -> Result<&'static str> {
        for version in kind.versions() {
            if self.resources(root(kind, version)).await?.iter().any(|name| name == kind.plural()) {
                self.served.lock().insert(kind, version);
                return Ok(version);
            }
        }
        self.served.lock().remove(&kind);
        Err(KubeError::NotInstalled(kind))
    }

    /// The names of the resources in one version of a group. Many kinds ask for the same at the same time.
    async fn resources(&self, root: String) -> Result<Arc<[String]>> {
        let slot = self.discovered.lock().entry(root.clone()).or_default().clone();
        let mut slot = slot.lock().await;
        if let Some((_, names)) = slot.as_ref().filter(|(read, _)| read.elapsed() < DISCOVERY_SHARED) {
            return Ok(names.clone());
        }
        let list = absent_is_none(self.call(Method::GET, root, JSON, None).await)?.unwrap_or_default();
        let names = list["resources"].as_array().into_iter().flatten().filter_map(|it| it["name"].as_str());
        Ok(slot.insert((Instant::now(), names.map(String::from).collect())).1.clone())
    }

    /// The object as the API server has it now.
    pub async fn get(&self, kind: Kind, key: &Key) -> Result<Option<Value>> {
        self.get_in(kind, None, key).await
    }

    /// The same in a version of the caller's choice.
    pub async fn get_in(&self, kind: Kind, version: Option<&str>, key: &Key) -> Result<Option<Value>> {
        // No object has such a name, and its path would lead to a collection instead.
        if ["", ".", ".."].contains(&key.name.as_str())
            || (kind.namespaced() && ["", ".", ".."].contains(&key.namespace.as_str()))
        {
            return Ok(None);
        }
        let path = match version {
            Some(version) => path_in(kind, version, key),
            None => self.path(kind, key).await?,
        };
        absent_is_none(self.call(Method::GET, path, JSON, None).await)
    }

    /// Up to `limit` objects of a namespace, or of all if it is empty, as the API server has them now.
    pub async fn list(&self, kind: Kind, namespace: &str, labels: &str, limit: usize) -> Result<Vec<Value>> {
        let path = self.path(kind, &Key::new(namespace, "")).await?;
        let query = format!("limit={limit}&labelSelector={}", utf8_percent_encode(labels, ESCAPED));
        match self.call(Method::GET, format!("{path}?{query}"), JSON, None).await?.get_mut("items").map(Value::take) {
            Some(Value::Array(items)) => Ok(items),
            _ => Ok(Vec::new()),
        }
    }

    /// Creates an object, filling in its `apiVersion` and `kind`.
    pub async fn create(&self, kind: Kind, mut object: Value) -> Result<Value> {
        object["apiVersion"] = kind.api_version(self.version(kind).await?).into();
        object["kind"] = kind.name().into();
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or_default();
        let path = self.path(kind, &Key::new(namespace, "")).await?;
        self.post(&path, &object).await
    }

    /// Posts to a collection that is no [`Kind`] of ours.
    pub async fn post(&self, path: &str, object: &Value) -> Result<Value> {
        self.call(Method::POST, format!("{path}?fieldManager={FIELD_MANAGER}"), JSON, Some(object)).await
    }

    /// A JSON merge patch. With `metadata.resourceVersion` in it, it fails with a conflict if the object has changed.
    pub async fn patch(&self, kind: Kind, key: &Key, patch: &Value) -> Result<Value> {
        self.patch_at(kind, key, "", patch).await
    }

    /// The same on the status subresource. The patch has the key `status`.
    pub async fn patch_status(&self, kind: Kind, key: &Key, patch: &Value) -> Result<Value> {
        self.patch_at(kind, key, "/status", patch).await
    }

    async fn patch_at(&self, kind: Kind, key: &Key, subresource: &str, patch: &Value) -> Result<Value> {
        let path = format!("{}{subresource}?fieldManager={FIELD_MANAGER}", self.path(kind, key).await?);
        let object = self.call(Method::PATCH, path, MERGE_PATCH, Some(patch)).await?;
        if kind != Kind::Secret
            && let Ok(entry) = Entry::read(kind, object.clone())
        {
            self.store.update(entry);
        }
        Ok(object)
    }

    /// Deletes the object with this UID. It is no error if it has gone already.
    pub async fn delete(&self, kind: Kind, key: &Key, uid: &str) -> Result<()> {
        let options = json!({"apiVersion": "v1", "kind": "DeleteOptions", "preconditions": {"uid": uid}});
        absent_is_none(self.call(Method::DELETE, self.path(kind, key).await?, JSON, Some(&options)).await).map(drop)
    }

    async fn path(&self, kind: Kind, key: &Key) -> Result<String> {
        Ok(path_in(kind, self.version(kind).await?, key))
    }

    async fn call(&self, method: Method, path: String, content_type: &str, body: Option<&Value>) -> Result<Value> {
        let body = body.map(|body| body.to_string().into_bytes()).unwrap_or_default();
        let request = Request::builder().method(method).uri(path).header(header::CONTENT_TYPE, content_type).body(body);
        let request = request.map_err(|error| KubeError::Refused { code: 400, message: error.to_string() })?;
        // As text: the client would log an answer that it cannot decode, and this may be a Secret.
        let text = self.limited(Box::pin(self.client.request_text(request))).await?;
        tree::parse(&text).map_err(|_| KubeError::Unanswered("its reply is not JSON".into()))
    }

    /// Runs a call of kube's own under this client's limits on time and concurrency. It is boxed, or every caller's
    /// future would be as large as kube's.
    pub async fn limited<T>(&self, call: BoxFuture<'_, kube::Result<T>>) -> Result<T> {
        let exchange = async {
            let _permit = self.in_flight.acquire().await;
            call.await
        };
        match tokio::time::timeout(TIMEOUT, exchange).await {
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(kube::Error::Api(status))) => Err(KubeError::Refused { code: status.code, message: status.message }),
            Ok(Err(error)) => Err(KubeError::Unanswered(error.to_string())),
            Err(_) => Err(KubeError::Unanswered(format!("no reply within {} s", TIMEOUT.as_secs()))),
        }
    }
}

/// The path of an object, or of its collection if the name is empty.
fn path_in(kind: Kind, version: &str, key: &Key) -> String {
    let mut path = root(kind, version);
    if kind.namespaced() && !key.namespace.is_empty() {
        path += &format!("/namespaces/{}", utf8_percent_encode(&key.namespace, ESCAPED));
    }
    path += &format!("/{}", kind.plural());
    if !key.name.is_empty() {
        path += &format!("/{}", utf8_percent_encode(&key.name, ESCAPED));
    }
    path
}

fn root(kind: Kind, version: &str) -> String {
    format!("/{}/{}", if kind.group().is_empty() { "api" } else { "apis" }, kind.api_version(version))
}

fn absent_is_none(result: Result<Value>) -> Result<Option<Value>> {
    match result {
        Err(error) if error.is_not_found() => Ok(None),
        other => other.map(Some),
    }
}
