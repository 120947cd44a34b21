//! Uploads. Proxmox reads the multipart body with a few patterns in a fixed order, not with a general parser.

use aws_lc_rs::digest;

use super::request::{Answer, DROPPED, Error, Request, fail, refuse};
use super::state::{File, State};
use super::storage::{acl_path, file_name};
use super::tasks::{Spec, sabotaged};
use super::vm::hex;

/// Adds the fields and `filename` to `parameters`, and gives the file.
pub(super) fn parse(body: &[u8], boundary: &str, parameters: &mut Vec<(String, String)>) -> Result<Vec<u8>, Error> {
    let mut expected = ["content", "checksum-algorithm", "checksum", "filename"].into_iter();
    let delimiter = format!("\r\n--{boundary}");
    let mut rest = body.strip_prefix(&delimiter.as_bytes()[2..]).unwrap_or_default();
    while let Some((part, after)) = split(rest, delimiter.as_bytes()) {
        let Some((headers, data)) = split(part, b"\r\n\r\n") else { break };
        let headers = String::from_utf8_lossy(headers);
        let first_header = headers.trim_start().lines().next().unwrap_or_default();
        let Some(disposition) = first_header.strip_prefix("Content-Disposition: form-data; name=\"") else { break };
        let (name, attributes) = disposition.split_once('"').unwrap_or_default();
        if !expected.any(|next| next == name) {
            return refuse(501, format!("wrong field name '{name}' for file upload, expected 'filename'"));
        }
        match attributes.strip_prefix("; filename=\"").and_then(|quoted| quoted.strip_suffix('"')) {
            Some(file) if name == "filename" && after.starts_with(b"--") => {
                parameters.push((name.into(), file.into()));
                return Ok(data.to_vec());
            }
            _ => parameters.push((name.into(), String::from_utf8_lossy(data).into())),
        }
        rest = after;
    }
    refuse(501, "upload failed: the file must be the last part, with Content-Disposition as its first header")
}

fn split<'a>(bytes: &'a [u8], delimiter: &[u8]) -> Option<(&'a [u8], &'a [u8])> {
    let at = bytes.windows(delimiter.len()).position(|window| window[0] == delimiter[0] && window == delimiter)?;
    Some((&bytes[..at], &bytes[at + delimiter.len()..]))
}

pub(super) fn store(state: &mut State, request: &Request) -> Answer {
    state.need(request, &acl_path(request), &["Datastore.AllocateTemplate"])?;
    let (id, content) = (request.text("storage"), request.text("content"));
    let storage = state.storage_on(request.node(), id)?;
    let Some(data) = request.upload.clone() else { return fail("missing temporary file name") };
    let name = file_name(request);
    if !storage.is_file_based() {
        return fail(format!("can't upload to storage type '{}'", storage.kind));
    }
    state.check_extension(content, &name)?;
    if !storage.content.contains(content) {
        return fail(format!("storage '{id}' does not support '{content}' content"));
    }

    if request.node() != request.received_by && state.nodes[request.node()].slow_over_ssh {
        return refuse(DROPPED, "");
    }
    state.activate(request.node(), id)?;

    let file = File { volume: format!("{id}:{content}/{name}"), node: request.node().into(), data };
    // Uploads are not forwarded: the node that took the request runs the task, and copies the file over.
    let spec = Spec { kind: "imgcopy", node: &request.received_by, id: "", time: state.task_time };
    state.start_task(request, spec, |state, request| {
        sabotaged(request)?;
        verify(request, &file.data)?;
        if let Some(index) = state.file_on(&file.node, &file.volume) {
            state.files.remove(index);
        }
        state.uploads.push(file.clone());
        state.files.push(file);
        Ok(())
    })
}

fn verify(request: &Request, data: &[u8]) -> Result<(), Error> {
    let algorithm = match request.get("checksum-algorithm") {
        None => return Ok(()),
        Some("sha1") => &digest::SHA1_FOR_LEGACY_USE_ONLY,
        Some("sha256") => &digest::SHA256,
        Some(_) => &digest::SHA512,
    };
    let (actual, expected) = (hex(digest::digest(algorithm, data).as_ref()), request.text("checksum"));
    if actual.eq_ignore_ascii_case(expected) {
        Ok(())
    } else {
        fail(format!("checksum mismatch: got '{actual}' != expect '{expected}'"))
    }
}
