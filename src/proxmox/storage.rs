//! Calls on storages and the volumes on them.

use std::collections::BTreeMap;

use reqwest::Method;

use super::call::Call;
use super::wire::Row;
use super::{Client, Error, Upid};
use crate::facts::inventory::{Storage, split_tags};

const BACKING_KEYS: [&str; 6] = ["path", "server", "export", "vgname", "thinpool", "pool"];

impl Client {
    /// The definitions that the token may see, disabled ones too.
    pub async fn storages(&self) -> Result<BTreeMap<String, Storage>, Error> {
        let rows: Vec<Row> = self.ask(Call::get("storages", &["storage"])).await?;
        Ok(rows.iter().filter_map(|row| Some((row["storage"].some_text()?, definition(row)))).collect())
    }

    /// Takes `kind`, `content`, `nodes` and `backing` from `storage`. Proxmox checks no path, so the caller must.
    pub async fn create_storage(&self, id: &str, storage: &Storage) -> Result<(), Error> {
        let call = (Call::new("create-storage", Method::POST, &["storage"]).with("storage", id))
            .with("type", &storage.kind)
            .with("content", &joined(&storage.content))
            .with_some("nodes", Some(&*joined(&storage.nodes)).filter(|nodes| !nodes.is_empty()));
        self.tell(storage.backing.iter().fold(call, |call, (key, value)| call.with(key, value))).await
    }

    /// Sets `content` and `nodes`; the rest is fixed at creation.
    pub async fn update_storage(&self, id: &str, storage: &Storage) -> Result<(), Error> {
        let call =
            Call::new("update-storage", Method::PUT, &["storage", id]).with("content", &joined(&storage.content));
        let nodes = joined(&storage.nodes);
        self.tell(if nodes.is_empty() { call.with("delete", "nodes") } else { call.with("nodes", &nodes) }).await
    }

    /// Removes the definition and leaves the data. Proxmox does not check whether VMs use it.
    pub async fn delete_storage(&self, id: &str) -> Result<(), Error> {
        self.tell(Call::new("delete-storage", Method::DELETE, &["storage", id])).await
    }

    /// The volume IDs on a storage, of one content type or all. Silently lacks those that the token may not see.
    pub async fn volumes(&self, node: &str, storage: &str, content: Option<&str>) -> Result<Vec<String>, Error> {
        let call = Call::get("volumes", &["nodes", node, "storage", storage, "content"]).with_some("content", content);
        Ok(self.ask::<Vec<Row>>(call).await?.iter().filter_map(|row| row["volid"].some_text()).collect())
    }

    /// `volume` is like `local:iso/a.iso`. Deleting a file that is not there succeeds.
    pub async fn delete_volume(&self, node: &str, volume: &str) -> Result<Option<Upid>, Error> {
        let (storage, _) = volume.split_once(':').ok_or(Error::Invalid("a volume ID names no storage"))?;
        let call = Call::new("delete-volume", Method::DELETE, &["nodes", node, "storage", storage, "content"]);
        self.maybe_start_task(call.then(volume)).await
    }

    /// The volume becomes `STORAGE:iso/NAME`, overwriting one of that name. It is sent to `node` itself if a URL leads
    /// there, since any other node has to pass it on over SSH.
    pub async fn upload_iso(&self, node: &str, storage: &str, name: &str, image: &[u8]) -> Result<Upid, Error> {
        // Proxmox would rename such a file, and we would lose track of it.
        if !name.ends_with(".iso") || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte)) {
            return Err(Error::Invalid("an ISO's name must end in .iso, and hold only letters, digits, _ . and -"));
        }
        let (content_type, body) = multipart(name, image);
        let call = Call::new("upload", Method::POST, &["nodes", node, "storage", storage, "upload"]);
        let first_url = self.url_on(node).await;
        self.start_task(Call { first_url, ..call.with_body(content_type, body) }).await
    }
}

/// Written out, because Proxmox's parser depends on the order of the parts and the spelling of their headers.
fn multipart(name: &str, image: &[u8]) -> (String, Vec<u8>) {
    let boundary = format!("proxgate{:032x}", fastrand::u128(..));
    let head = format!(
        "--{boundary}\r\nContent-Disposition: form-data; name=\"content\"\r\n\r\niso\r\n\
         --{boundary}\r\nContent-Disposition: form-data; name=\"filename\"; filename=\"{name}\"\r\n\
         Content-Type: application/octet-stream\r\n\r\n"
    );
    let body = [head.as_bytes(), image, format!("\r\n--{boundary}--\r\n").as_bytes()].concat();
    (format!("multipart/form-data; boundary={boundary}"), body)
}

fn joined(items: &std::collections::BTreeSet<String>) -> String {
    items.iter().map(String::as_str).collect::<Vec<_>>().join(",")
}

fn definition(row: &Row) -> Storage {
    let list = |key: &str| split_tags(&row[key].text()).map(Into::into).collect();
    let mut storage = Storage::of_type(&row["type"].text());
    storage.content = list("content");
    // Proxmox ignores a restriction of `local` to some nodes.
    if row["storage"].text() != "local" {
        storage.nodes = list("nodes");
    }
    storage.shared |= row["shared"].flag();
    storage.disabled = row["disable"].flag();
    storage.backing = BACKING_KEYS.iter().filter_map(|&key| Some((key.into(), row[key].some_text()?))).collect();
    if storage.kind == "lvm" && row["snapshot-as-volume-chain"].flag() {
        storage.formats.push("qcow2".into());
    }
    storage
}

#[cfg(test)]
mod tests {
    use super::*;

    fn defined(json: &str) -> Storage {
        definition(&serde_json::from_str(json).unwrap())
    }

    #[test]
    fn a_definition_takes_what_it_does_not_say_from_its_type() {
        let nfs =
            defined(r#"{"storage": "nas", "type": "nfs", "content": "iso,images", "nodes": "a,b", "server": "s"}"#);
        assert!(nfs.shared && nfs.holds("images") && nfs.serves("b") && !nfs.serves("c"));
        assert_eq!(nfs.backing["server"], "s");
        assert_eq!(defined(r#"{"type": "lvm"}"#).holds_format("qcow2"), Some(false));
        assert_eq!(defined(r#"{"type": "lvm", "snapshot-as-volume-chain": 1}"#).holds_format("qcow2"), Some(true));
        assert_eq!(defined(r#"{"type": "linstor"}"#).holds_format("qcow2"), None);
        assert!(defined(r#"{"storage": "local", "type": "dir", "nodes": "a"}"#).serves("b"));
        assert!(!defined(r#"{"type": "dir", "disable": "1"}"#).serves("a"));
    }
}
