//! Downloads by a node. Nothing is dialled: a URL gives what a test has registered for it.

use serde_json::{Value, json};

use super::request::{Answer, Error, Request, fail, invalid, refuse};
use super::routes::check_format;
use super::state::{File, State};
use super::storage::{acl_path, file_name};
use super::tasks::{Spec, sabotaged};
use crate::json::text;

/// What a URL gives.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Served {
    Image(Image),
    /// An HTTP error.
    Status(u16),
}

/// A disk image, without its bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image {
    /// What the bytes really are: `qcow2`, `raw`, `vmdk`, or anything else, such as `xz`.
    pub format: String,
    /// Of the disk, in bytes. Unless it is raw, the file has a quarter of that.
    pub size: u64,
    /// `ALGORITHM:HEX`. No checksum of another algorithm matches.
    pub checksum: String,
}

impl Image {
    pub fn new(format: &str, size: u64, checksum: &str) -> Self {
        Self { format: format.into(), size, checksum: checksum.into() }
    }

    /// The file that a download of it leaves, for a volume such as `local:import/a.qcow2`.
    pub fn file(&self, node: &str, volume: &str) -> File {
        let data = json!({"format": self.format, "size": self.size, "checksum": self.checksum});
        File { volume: volume.into(), node: node.into(), data: data.to_string().into_bytes() }
    }

    /// A file that no download has made is what its name says.
    pub(super) fn of(file: &File) -> Self {
        let data: Value = serde_json::from_slice(&file.data).unwrap_or_default();
        match data["size"].as_u64() {
            Some(size) => Self::new(text(&data["format"]), size, text(&data["checksum"])),
            None => Self::new(extension(&file.volume), file.data.len() as u64, ""),
        }
    }

    pub(super) fn file_size(&self) -> u64 {
        if self.format == "raw" { self.size } else { self.size.div_ceil(4) }
    }

    /// The complaint, if the request has a checksum and that is not the image's.
    fn mismatch(&self, request: &Request) -> Option<String> {
        let (algorithm, expected) = (request.get("checksum-algorithm")?, request.get("checksum")?);
        let actual = self.checksum.strip_prefix(algorithm).and_then(|rest| rest.strip_prefix(':'));
        let is_right = actual.is_some_and(|actual| actual.eq_ignore_ascii_case(expected));
        (!is_right).then(|| format!("checksum mismatch: got '{}' != expect '{expected}'", actual.unwrap_or("0")))
    }
}

impl State {
    /// Makes `url` give an image to the nodes.
    pub fn serve_image(&mut self, url: &str, image: Image) {
        self.urls.insert(url.into(), Served::Image(image));
    }

    /// Makes `url` answer with an HTTP error.
    pub fn serve_status(&mut self, url: &str, status: u16) {
        self.urls.insert(url.into(), Served::Status(status));
    }
}

pub(super) fn extension(name: &str) -> &str {
    name.rsplit_once('.').map_or("", |(_, extension)| extension)
}

pub(super) fn start(state: &mut State, request: &Request) -> Answer {
    let name = file_name(request);
    let folder = check(state, request, &name)?;
    let (node, url) = (request.node(), request.text("url"));
    let volume = format!("{}:{}/{name}", request.text("storage"), request.text("content"));
    let path = format!("{folder}/{}/{name}", request.text("content"));
    let mut spec = Spec { kind: "download", node, id: &name, time: state.task_time };
    if request.get("compression").is_some() && request.text("content") != "iso" {
        let message = format!("decompression not supported for {}", request.text("content"));
        return state.start_task(request, spec, |_, _| fail(message));
    }

    // A file is looked for only now, so two downloads at once both run.
    let mut log = vec![format!("downloading {url} to {path}")];
    let outcome = match state.file_on(node, &volume) {
        Some(index) => keep(request, &Image::of(&state.files[index]), &path, &mut log).map(|()| None),
        None => {
            spec.time = state.download_time;
            state.downloads.push((node.into(), url.into()));
            fetch(state, request, &name, &mut log).map(|image| Some(image.file(node, &volume)))
        }
    };
    let (index, last_line) = (state.tasks.len(), format!("download of '{url}' to '{path}' finished"));
    let upid = state.start_task(request, spec, move |state, request| {
        sabotaged(request)?;
        let Some(file) = outcome? else { return Ok(()) };
        if let Some(index) = state.file_on(&file.node, &file.volume) {
            state.files.remove(index);
        }
        state.files.push(file);
        state.tasks[index].log.extend([progress(100), last_line]);
        Ok(())
    });
    state.tasks[index].log = log;
    let in_flight = state.tasks.iter().filter(|task| task.kind == "download" && task.exit_status.is_none());
    state.peak_downloads = state.peak_downloads.max(in_flight.count());
    upid
}

/// What is refused at once. Gives the storage's folder.
fn check(state: &State, request: &Request, name: &str) -> Result<String, Error> {
    let (node, id, content) = (request.node(), request.text("storage"), request.text("content"));
    if state.is_before(8, 3) {
        check_format("content", content, "iso|vztmpl")?;
    }
    if !["http://", "https://"].iter().any(|scheme| request.text("url").starts_with(scheme)) {
        return invalid("url", "value does not match the regex pattern");
    }
    if request.text("filename").len() > 255 {
        return invalid("filename", "value may only be 255 characters long");
    }
    for (given, required) in [("checksum", "checksum-algorithm"), ("checksum-algorithm", "checksum")] {
        if request.get(given).is_some() && request.get(required).is_none() {
            return invalid(required, format!("missing property - '{given}' requires this property"));
        }
    }
    state.need(request, &acl_path(request), &["Datastore.AllocateTemplate"])?;
    let is_admin = state.may(request, "/", &["Sys.Audit"]) && state.may(request, "/", &["Sys.Modify"]);
    if !is_admin && !state.may(request, &format!("/nodes/{node}"), &["Sys.AccessNetwork"]) {
        return refuse(403, "Permission check failed");
    }
    let storage = state.storage_on(node, id)?;
    if !storage.is_file_based() {
        return fail(format!("can't upload to storage type '{}', not a file based storage!", storage.kind));
    }
    if !storage.content.contains(content) {
        return fail(format!("storage '{id}' is not configured for content-type '{content}'"));
    }
    state.check_extension(content, name)?;
    state.activate(node, id)?;
    Ok(storage.folder(id))
}

/// A file that is there already stays, whether or not it is the right one.
fn keep(request: &Request, existing: &Image, path: &str, log: &mut Vec<String>) -> Result<(), Error> {
    if request.get("checksum").is_none() {
        return fail(format!("refusing to override existing file '{path}'"));
    }
    if let Some(complaint) = existing.mismatch(request) {
        return fail(format!("calculating checksum of existing file...\n{complaint}, aborting"));
    }
    log.push("calculating checksum of existing file...OK, got correct file already, no need to download".into());
    Ok(())
}

/// Writes what wget has said by half way. An HTTP status is only there, and not in the error.
fn fetch(state: &State, request: &Request, name: &str, log: &mut Vec<String>) -> Result<Image, Error> {
    let url = request.text("url");
    log.push(format!("--2026-01-01 00:00:00--  {url}"));
    let image = match state.urls.get(url) {
        Some(Served::Image(image)) => image,
        Some(Served::Status(status)) => {
            let reason = hyper::StatusCode::from_u16(*status).ok().and_then(|status| status.canonical_reason());
            let reason = reason.unwrap_or("Unknown");
            log.push(format!("HTTP request sent, awaiting response... {status} {reason}"));
            if *status == 401 {
                return fail("Username/Password Authentication Failed.\ndownload failed: exit code 6");
            }
            return fail(format!("2026-01-01 00:00:00 ERROR {status}: {reason}.\ndownload failed: exit code 8"));
        }
        None => {
            let host = url.split('/').nth(2).unwrap_or_default();
            return fail(format!("wget: unable to resolve host address '{host}'\ndownload failed: exit code 4"));
        }
    };
    log.push("HTTP request sent, awaiting response... 200 OK".into());
    log.extend([format!("Length: {} [application/octet-stream]", image.file_size()), progress(50)]);
    if let Some(complaint) = image.mismatch(request) {
        return fail(format!("calculating checksum...\n{complaint}"));
    }
    // Any bytes pass for a raw image.
    match extension(name) {
        format @ ("qcow2" | "vmdk") if format != image.format => {
            fail(format!("qemu-img: Could not open '{name}': Image is not in {format} format"))
        }
        _ => Ok(image.clone()),
    }
}

fn progress(percent: u32) -> String {
    format!("{:>6}K ........ ........ ........ ........{percent:>3}% 40.0M 1s", percent * 4096)
}
