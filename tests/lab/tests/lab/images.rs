//! From an image's URL to a template, and back.

use lab::Proxmox;
use lab::proxmox::{Effect, Fault, GIB, Image, TOKEN, Token};
use serde_json::{Value, json};

use crate::hardware::{get, refusal, volumes};
use crate::simulator::{VM, exit_status, run};

const URL: &str = "https://images.example/noble.img";
const SOURCE: &str = "local:import/a.qcow2";
const CHECKSUM: [(&str, &str); 2] = [("checksum", "AB12"), ("checksum-algorithm", "sha256")];

fn image() -> Image {
    Image::new("qcow2", 4 * GIB, "sha256:ab12")
}

fn start() -> Proxmox {
    let pve = Proxmox::start("alpha");
    pve.state().storage("local").content.insert("import".into());
    pve.state().serve_image(URL, image());
    pve
}

fn with_file() -> Proxmox {
    let pve = start();
    pve.state().files.push(image().file("pve1", SOURCE));
    pve
}

fn download(pve: &Proxmox, name: &str, more: &[(&str, &str)]) -> (u16, Value) {
    let parameters = [&[("content", "import"), ("url", URL), ("filename", name)], more].concat();
    pve.call("POST", "/nodes/pve1/storage/local/download-url", &parameters)
}

fn create(pve: &Proxmox, storage: &str, more: &[(&str, &str)]) -> (u16, Value) {
    let disk = format!("{storage}:0,import-from={SOURCE},discard=on");
    let parameters = [&[("vmid", "200"), ("name", "noble"), ("scsi0", disk.as_str())], more].concat();
    pve.call("POST", "/nodes/pve1/qemu", &parameters)
}

fn convert(pve: &Proxmox) -> (u16, Value) {
    pve.call("POST", &format!("{VM}/template"), &[])
}

fn clone(pve: &Proxmox) -> (u16, Value) {
    pve.call("POST", &format!("{VM}/clone"), &[("newid", "201")])
}

/// Looks at the cluster while a call's task runs, which must then end well.
fn during(pve: &Proxmox, call: impl FnOnce() -> (u16, Value), look: impl FnOnce()) {
    pve.state().hold_tasks = true;
    let started = call();
    look();
    pve.state().hold_tasks = false;
    assert_eq!(exit_status(pve, started), "OK");
}

#[test]
fn each_step_to_a_template_shows_its_result_late_or_early() {
    let pve = start();
    let config = || get(&pve, &format!("{VM}/config"));
    during(&pve, || download(&pve, "a.qcow2", &CHECKSUM), || assert!(volumes(&pve, "pve1", "local").is_empty()));
    let file = json!({"volid": SOURCE, "content": "import", "format": "qcow2", "size": GIB});
    assert_eq!(get(&pve, "/nodes/pve1/storage/local/content"), json!([file]));

    let more =
        [("description", "ours"), ("tags", "Noble"), ("net0", "virtio,bridge=vmbr0"), ("efidisk0", "nas:1,efitype=4m")];
    during(
        &pve,
        || create(&pve, "nas", &more),
        || {
            assert_eq!(pve.state().vm(200).config, [("lock".into(), "create".into())].into());
            assert!(refusal(create(&pve, "nas", &[])).contains("VM 200 already exists on node 'pve1'"));
        },
    );
    assert_eq!(
        ["name", "description", "tags", "boot"].map(|key| config()[key].clone()),
        ["noble", "ours\n", "Noble", "order=scsi0;net0"]
    );

    during(
        &pve,
        || convert(&pve),
        || {
            assert_eq!(config()["template"], 1);
            assert!(refusal(clone(&pve)).contains("Linked clone feature is not supported"));
            assert!(refusal(convert(&pve)).contains("a template to a template"));
        },
    );
    assert_eq!(config()["scsi0"], "nas:200/base-200-disk-1.qcow2,discard=on,size=4G");
    assert_eq!(run(&pve, "DELETE", &format!("/nodes/pve1/storage/local/content/{SOURCE}"), &[]), "OK");
    assert_eq!(pve.state().files, []);
}

#[test]
fn a_download_can_be_repeated_only_with_the_right_checksum() {
    let pve = with_file();
    let end = |name, more: &[(&str, &str)]| exit_status(&pve, download(&pve, name, more));
    let wrong = [("checksum", "ff"), CHECKSUM[1]];
    assert_eq!(end("a.qcow2", &CHECKSUM), "OK");
    assert!(end("a.qcow2", &wrong).ends_with("aborting"));
    assert!(end("a.qcow2", &[]).starts_with("refusing to override"));
    assert_eq!(pve.state().downloads, []);
    assert_eq!(end("b.qcow2", &wrong), "checksum mismatch: got 'ab12' != expect 'ff'");
    assert!(end("b.vmdk", &[]).ends_with("not in vmdk format"));
    assert_eq!(end("b.qcow2", &[("compression", "gz")]), "decompression not supported for import");
    assert_eq!(end("b.raw", &[]), "OK");
    pve.state().serve_status(URL, 404);
    assert_eq!(end("b.qcow2", &[]), "download failed: exit code 8");
    assert!(pve.state().tasks.last().unwrap().log.iter().any(|line| line.ends_with("ERROR 404: Not Found.")));
    assert_eq!(volumes(&pve, "pve1", "local"), [SOURCE, "local:import/b.raw"]);

    let misnamed = [("vmid", "200"), ("scsi0", "ceph:0,import-from=local:import/b.raw")];
    assert_eq!(run(&pve, "POST", "/nodes/pve1/qemu", &misnamed), "OK");
    assert!(!pve.state().vm(200).guest.boots);
}

#[test]
fn a_download_is_refused_for_its_name_version_storage_or_privileges() {
    let pve = start();
    let refused = |name| refusal(download(&pve, name, &[]));
    assert!(refused("a.img").starts_with("400 {\"filename\""));
    assert!(refusal(download(&pve, "a.qcow2", &CHECKSUM[..1])).starts_with("400 {\"checksum-algorithm\""));
    for (version, expected) in [("8.2.4", "400 {\"content\""), ("8.3.5", "400 {\"filename\""), ("8.4.1", "200")] {
        pve.state().version = version.into();
        assert!(refused("a.qcow2").starts_with(expected), "{version}");
    }
    pve.state().storage("local").content.remove("import");
    assert!(refused("a.qcow2").contains("not configured for content-type 'import'"));
    pve.state().token(TOKEN).revoke("Sys.AccessNetwork");
    assert_eq!(refused("a.qcow2"), r#"403 "Permission check failed\n""#);
}

#[test]
fn a_failed_import_leaves_nothing_and_a_failed_conversion_may_leave_the_flag() {
    let pve = start();
    assert!(exit_status(&pve, create(&pve, "ceph", &[])).contains("cannot import from"));
    pve.state().files.push(image().file("pve1", SOURCE));
    pve.inject(Fault::on("POST /qemu", Effect::lock_timeout()));
    assert!(exit_status(&pve, create(&pve, "ceph", &[])).ends_with("got lock request timeout"));
    for disk in ["ceph:4,import-from=local:import/a.qcow2", "ceph:0,import-from=local:iso/a.img"] {
        assert_eq!(pve.call("POST", "/nodes/pve1/qemu", &[("vmid", "200"), ("scsi0", disk)]).0, 400);
    }
    assert_eq!(pve.state().created(), [].into());

    assert_eq!(exit_status(&pve, create(&pve, "ceph", &[])), "OK");
    for (effect, is_template) in [(Effect::lock_timeout(), false), (Effect::FlagStays, true)] {
        pve.inject(Fault::on("POST /template", effect));
        assert!(exit_status(&pve, convert(&pve)).ends_with("got lock request timeout"));
        assert_eq!(pve.state().vm(200).is_template(), is_template);
    }
    assert!(refusal(clone(&pve)).contains("Linked clone feature is not supported"));
    assert_eq!(run(&pve, "POST", &format!("{VM}/template"), &[("disk", "scsi0")]), "OK");
    assert_eq!(exit_status(&pve, clone(&pve)), "OK");
}

#[test]
fn a_pool_gives_the_privileges_for_a_vm_that_is_created_in_it() {
    let pve = with_file();
    let token = Token::new(lab::proxmox::SECRET).grant("/storage", &["Datastore.AllocateSpace"]);
    *pve.state().token(TOKEN) = token.grant("/pool/k8s", &["VM.Allocate", "VM.Config.Options"]);
    assert_eq!(create(&pve, "ceph", &[]).0, 403);
    assert!(refusal(create(&pve, "ceph", &[("pool", "k8s"), ("serial0", "socket")])).contains("VM.Config.HWType"));
    assert_eq!(exit_status(&pve, create(&pve, "ceph", &[("pool", "k8s"), ("template", "1")])), "OK");
    assert_eq!(pve.state().vm(200).get("scsi0"), "ceph:vm-200-disk-0,discard=on,size=4G");
}

#[test]
fn linked_clones_hold_their_template_except_on_lvmthin() {
    for (storage, volume, deletion) in [
        (
            "ceph",
            "ceph:base-200-disk-0/vm-201-disk-0",
            "base volume 'ceph:base-200-disk-0' is still in use by linked cloned",
        ),
        ("local-lvm", "local-lvm:vm-201-disk-0", "OK"),
    ] {
        let pve = with_file();
        assert_eq!(exit_status(&pve, create(&pve, storage, &[])), "OK");
        assert_eq!(exit_status(&pve, convert(&pve)), "OK");
        assert_eq!(exit_status(&pve, clone(&pve)), "OK");
        assert_eq!(run(&pve, "DELETE", VM, &[]), deletion);
        assert!(volumes(&pve, "pve1", storage).contains(&volume.into()));
        assert_eq!(pve.state().created().is_empty(), deletion == "OK");
    }
}
