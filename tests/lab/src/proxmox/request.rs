//! What a handler takes and gives.

use serde_json::Value;

use super::faults::Effect;

pub(super) type Answer = Result<Value, Error>;

/// In place of a status: the connection is closed without an answer.
pub(super) const DROPPED: u16 = 0;

#[derive(Clone, Debug)]
pub(super) struct Error {
    pub(super) status: u16,
    pub(super) message: String,
    /// For a 400: the parameter, and what is wrong with it.
    pub(super) parameter: Option<(String, String)>,
}

/// Nearly every error is a 500. There is no 404.
pub(super) fn fail<T>(message: impl Into<String>) -> Result<T, Error> {
    refuse(500, message)
}

pub(super) fn refuse<T>(status: u16, message: impl Into<String>) -> Result<T, Error> {
    Err(Error { status, message: message.into(), parameter: None })
}

pub(super) fn invalid<T>(parameter: &str, problem: impl Into<String>) -> Result<T, Error> {
    let parameter = Some((parameter.into(), problem.into()));
    Err(Error { status: 400, message: "Parameter verification failed.".into(), parameter })
}

#[derive(Clone)]
pub(super) struct Request {
    pub(super) method: String,
    pub(super) token: String,
    /// The node that took the request.
    pub(super) received_by: String,
    /// From the path, the query and the body alike.
    pub(super) parameters: Vec<(String, String)>,
    pub(super) upload: Option<Vec<u8>>,
    /// A fault for the task that this request starts.
    pub(super) sabotage: Option<Effect>,
}

impl Request {
    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.all(name).next()
    }

    pub(super) fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.parameters.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// A parameter that the route requires.
    pub(super) fn text(&self, name: &str) -> &str {
        self.get(name).unwrap_or_default()
    }

    pub(super) fn number(&self, name: &str) -> Option<u32> {
        self.get(name)?.parse().ok()
    }

    pub(super) fn flag(&self, name: &str) -> bool {
        self.get(name) == Some("1")
    }

    pub(super) fn node(&self) -> &str {
        self.text("node")
    }

    pub(super) fn vmid(&self) -> u32 {
        self.number("vmid").unwrap_or_default()
    }

    pub(super) fn vm_path(&self) -> String {
        format!("/vms/{}", self.vmid())
    }
}

/// An object without its null members: Proxmox leaves out what it does not know.
pub(super) fn row(mut object: Value) -> Value {
    if let Some(members) = object.as_object_mut() {
        members.retain(|_, value| !value.is_null());
    }
    object
}
