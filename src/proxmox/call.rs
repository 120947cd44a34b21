//! One request to Proxmox, with users' text escaped.

use std::fmt::Write;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Method;

use super::Error;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// One request, being put together.
pub(super) struct Call {
    /// For metrics.
    pub operation: &'static str,
    pub method: Method,
    /// `None` if a segment would have led somewhere else.
    pub path: Option<String>,
    pub parameters: String,
    /// The content type and the body, in place of a form.
    pub upload: Option<(String, Vec<u8>)>,
    /// The index of the URL to try first, if it matters which node takes the call.
    pub first_url: Option<usize>,
}

impl Call {
    pub fn new(operation: &'static str, method: Method, segments: &[&str]) -> Self {
        // Proxmox unescapes a path before it splits it, so escaping a slash would not be enough.
        let plain = |segment: &&str| !matches!(*segment, "" | "." | "..") && !segment.contains('/');
        let call = Self {
            operation,
            method,
            path: segments.iter().all(plain).then(String::new),
            parameters: String::new(),
            upload: None,
            first_url: None,
        };
        segments.iter().fold(call, |call, segment| call.then(segment))
    }

    pub fn get(operation: &'static str, segments: &[&str]) -> Self {
        Self::new(operation, Method::GET, segments)
    }

    pub fn cluster_status() -> Self {
        Self::get("cluster", &["cluster", "status"])
    }

    /// Appends a last segment that may hold slashes, as a volume ID does.
    pub fn then(mut self, segment: &str) -> Self {
        if segment.split('/').any(|part| matches!(part, "" | "." | "..")) {
            self.path = None;
        }
        if let Some(path) = &mut self.path {
            let _ = write!(path, "/{}", utf8_percent_encode(segment, ESCAPED));
        }
        self
    }

    /// Adds a parameter. Repeating a key makes an array.
    pub fn with(mut self, key: &str, value: &str) -> Self {
        let joint = if self.parameters.is_empty() { "" } else { "&" };
        let (key, value) = (utf8_percent_encode(key, ESCAPED), utf8_percent_encode(value, ESCAPED));
        let _ = write!(self.parameters, "{joint}{key}={value}");
        self
    }

    pub fn with_some(self, key: &str, value: Option<&str>) -> Self {
        match value {
            Some(value) => self.with(key, value),
            None => self,
        }
    }

    /// Proxmox refuses the words `true` and `false`.
    pub fn with_flag(self, key: &str, flag: bool) -> Self {
        self.with(key, if flag { "1" } else { "0" })
    }

    pub fn with_body(self, content_type: String, body: Vec<u8>) -> Self {
        Self { upload: Some((content_type, body)), ..self }
    }

    pub fn writes(&self) -> bool {
        self.method != Method::GET
    }

    /// The error for a call that broke off after it may have arrived.
    pub fn broke_off(&self, how: &'static str) -> Error {
        if self.writes() { Error::OutcomeUnknown(how) } else { Error::Unreachable(how) }
    }

    pub fn misanswered(&self, how: String) -> Error {
        if self.writes() { Error::OutcomeUnknown("the reply was not Proxmox's") } else { Error::NotProxmox(how) }
    }
}
