//! CAPMOX's published templates are accepted as they are.

use std::path::Path;

use lab::proxmox::{SECRET, TOKEN};
use lab::{Workload, merged, yaml_documents};
use serde_json::json;

use crate::support::workload;

fn variable(w: &Workload, name: &str) -> Option<String> {
    let v6 = format!("fd00:{}", w.subnet.replace('.', ":"));
    Some(match name {
        "CLUSTER_NAME" => w.namespace.clone(),
        "KUBERNETES_VERSION" => "v1.34.3".into(),
        "CONTROL_PLANE_MACHINE_COUNT" | "WORKER_MACHINE_COUNT" => "3".into(),
        "VM_SSH_KEYS" => "ssh-ed25519 AAAA".into(),
        "PROXMOX_URL" => w.pve.url.clone(),
        "PROXMOX_TOKEN" => TOKEN.into(),
        "PROXMOX_SECRET" => SECRET.into(),
        "PROXMOX_SOURCENODE" => "pve1".into(),
        "TEMPLATE_VMID" => "9000".into(),
        "TEMPLATE_TAGS" => "k8s, v1.34".into(),
        "BOOT_VOLUME_DEVICE" => "scsi0".into(),
        "BRIDGE" => "vmbr0".into(),
        "SECONDARY_BRIDGE" => "vmbr1".into(),
        "CONTROL_PLANE_ENDPOINT_IP" => w.ip(10),
        "NODE_IP_RANGES" => format!("[{}]", w.range(20, 60)),
        "SECONDARY_IP_RANGES" | "NODE_SECONDARY_IP_RANGES" => format!("[{}]", w.range(100, 160)),
        "GATEWAY" | "SECONDARY_GATEWAY" => w.ip(1),
        "IP_PREFIX" | "SECONDARY_IP_PREFIX" => "24".into(),
        "DNS_SERVERS" => format!("[{}]", w.ip(2)),
        "NODE_IPV6_RANGES" => format!("[{v6}::10-{v6}::60]"),
        "IPV6_GATEWAY" => format!("{v6}::1"),
        "IPV6_PREFIX" => "64".into(),
        _ => return None,
    })
}

/// Fills in `${NAME}`, `${NAME=default}` and `${NAME:=default}`, as clusterctl does. `$$` is a dollar sign.
fn generate(w: &Workload, template: &str) -> String {
    let fill = |text: &str| {
        let mut pieces = text.split("${");
        let start = pieces.next().unwrap().to_owned();
        pieces.fold(start, |done, piece| {
            let (expression, rest) = piece.split_once('}').unwrap();
            let (name, default) =
                expression.split_once('=').map_or((expression, None), |(name, default)| (name, Some(default)));
            let value = variable(w, name.trim_matches([' ', ':'])).or(default.map(String::from));
            done + &value.unwrap_or_else(|| panic!("no value for {name}")) + rest
        })
    };
    template.split("$$").map(fill).collect::<Vec<_>>().join("$")
}

fn assert_accepted(file: &Path) {
    let w = workload();
    w.roles(|roles| roles.cluster_api = false);
    let manifest = generate(&w, &std::fs::read_to_string(file).unwrap());
    let objects = yaml_documents(&manifest);
    assert!(objects.iter().any(|object| object["kind"].as_str().unwrap().starts_with("ProxmoxCluster")));
    for object in objects {
        // Applying, unlike creating, refuses a field that our schema lacks.
        // Merging drops the nulls, as kubectl does.
        let reply = w.kube.apply(&merged(&json!({"metadata": {"namespace": w.namespace}}), object));
        assert!(reply.is_ok(), "{}: {reply}", file.display());
    }
}

#[test]
fn the_demos_cluster_is_accepted() {
    assert_accepted(&lab::project_root().join("examples/manifests/kamaji-cluster.yaml"));
}

#[test]
#[ignore = "needs CAPMOX's templates in ../shared/upstream"]
fn every_upstream_template_is_accepted() {
    let capmox = lab::upstream().expect("the folder ../shared/upstream").join("capmox");
    for folder in ["templates", "templates-v0.7"] {
        let mut files: Vec<_> = capmox.join(folder).read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
        files.retain(|file| file.extension().is_some_and(|extension| extension == "yaml"));
        assert!(!files.is_empty(), "{folder} holds no template");
        files.iter().for_each(|file| assert_accepted(file));
    }
}
