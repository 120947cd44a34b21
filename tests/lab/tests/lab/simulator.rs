use std::time::Duration;

use lab::proxmox::{Effect, Fault, Moment, SECRET, TOKEN, Token};
use lab::{Proxmox, wait_for};
use reqwest::multipart::{Form, Part};
use serde_json::{Value, json};

pub const CLONE: &str = "/nodes/pve1/qemu/9000/clone";
pub const VM: &str = "/nodes/pve1/qemu/200";

pub fn exit_status(pve: &Proxmox, (code, answer): (u16, Value)) -> String {
    assert_eq!(code, 200, "{answer}");
    let upid = answer["data"].as_str().unwrap();
    let path = format!("/nodes/{}/tasks/{upid}/status", upid.split(':').nth(1).unwrap());
    wait_for("the task", || pve.call("GET", &path, &[]).1["data"]["exitstatus"].as_str().map(String::from))
}

pub fn run(pve: &Proxmox, method: &str, path: &str, parameters: &[(&str, &str)]) -> String {
    exit_status(pve, pve.call(method, path, parameters))
}

fn upload(pve: &Proxmox, form: Form) -> (u16, Value) {
    let ca = reqwest::Certificate::from_pem(pve.ca.as_bytes()).unwrap();
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([ca]).build().unwrap();
    let request = client.post(format!("{}/api2/json/nodes/pve1/storage/local/upload", pve.url));
    let request = request.header("Authorization", format!("PVEAPIToken={TOKEN}={SECRET}")).multipart(form);
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let response = request.send().await.unwrap();
        (response.status().as_u16(), response.json().await.unwrap())
    })
}

fn iso() -> Part {
    Part::bytes(b"image".as_slice()).file_name("seed 1.iso")
}

#[test]
fn a_vm_lives_from_clone_to_destruction() {
    let pve = Proxmox::start("alpha");
    assert_eq!(
        run(&pve, "POST", CLONE, &[("newid", "200"), ("name", "web"), ("full", "1"), ("format", "qcow2")]),
        "OK"
    );
    assert_eq!(exit_status(&pve, upload(&pve, Form::new().text("content", "iso").part("filename", iso()))), "OK");
    let settings =
        [("ide0", "local:iso/seed_1.iso,media=cdrom"), ("tags", "Web;a;web"), ("net1", "virtio,bridge=vmbr1")];
    assert_eq!(pve.call("PUT", &format!("{VM}/config"), &settings).0, 200);
    let resize = |size| run(&pve, "PUT", &format!("{VM}/resize"), &[("disk", "scsi0"), ("size", size)]);
    assert_eq!([resize("+10G"), resize("25G")], ["OK", "shrinking disks is not supported"]);
    assert_eq!(run(&pve, "POST", &format!("{VM}/status/start"), &[]), "OK");

    let vm = pve.state().vm(200).clone();
    assert_eq!(
        [vm.get("scsi0"), vm.get("tags"), vm.get("boot")],
        ["ceph:vm-200-disk-0,size=30G", "a;web", "order=scsi0;ide0"]
    );
    assert!(vm.get("net1").starts_with("virtio=BC:24:11:"));
    assert_ne!(vm.uuid(), pve.state().vm(9000).uuid());
    assert_eq!(vm.booted_with.unwrap(), b"image");

    // Deleting the drive of a running VM looks done, yet only ejecting frees it to move.
    let migrate = || run(&pve, "POST", &format!("{VM}/migrate"), &[("target", "pve2"), ("online", "1")]);
    pve.call("PUT", &format!("{VM}/config"), &[("delete", "ide0")]);
    assert_eq!(pve.call("GET", &format!("{VM}/config"), &[]).1["data"]["ide0"], Value::Null);
    assert_eq!(migrate(), "migration aborted");
    pve.call("PUT", &format!("{VM}/config"), &[("ide0", "none,media=cdrom")]);
    assert_eq!(migrate(), "OK");
    assert!(pve.call("GET", &format!("{VM}/config"), &[]).1["message"].as_str().unwrap().contains("does not exist"));

    let moved = "/nodes/pve2/qemu/200";
    assert_eq!(pve.call("DELETE", moved, &[]).1["message"], "VM 200 is running - destroy failed\n");
    assert_eq!(run(&pve, "POST", &format!("{moved}/status/stop"), &[]), "OK");
    assert_eq!(run(&pve, "DELETE", moved, &[]), "OK");
    assert_eq!(pve.state().files.len(), 1, "the ISO stays");
    assert_eq!(run(&pve, "DELETE", "/nodes/pve1/storage/local/content/local%3Aiso%2Fseed_1.iso", &[]), "OK");
    assert_eq!(pve.state().files, []);
}

#[test]
fn bad_clones_are_refused_as_proxmox_does() {
    let pve = Proxmox::start("alpha");
    let refusal = |template: u32, more: &[(&str, &str)]| {
        let parameters = [more, &[("newid", "200")]].concat();
        let (code, answer) = pve.call("POST", &format!("/nodes/pve1/qemu/{template}/clone"), &parameters);
        format!("{code} {}", answer.get("errors").unwrap_or(&answer["message"]))
    };
    for (actual, expected) in [
        (refusal(9000, &[("storage", "ceph")]), "500 \"parameter 'storage' not allowed for linked clones"),
        (refusal(9000, &[("full", "1"), ("storage", "local")]), r#"400 {"storage":"storage 'local' does not support"#),
        (
            refusal(9000, &[("full", "1"), ("storage", "local-lvm"), ("target", "pve2")]),
            "500 \"can't clone to non-shared",
        ),
        (refusal(9001, &[("target", "pve2")]), "500 \"can't clone VM to node 'pve2'"),
        (refusal(9000, &[("pool", "nope")]), "403 \"pool 'nope' does not exist"),
        (refusal(9000, &[("full", "true")]), r#"400 {"full":"type check"#),
        (refusal(9000, &[("name", "a_b")]), r#"400 {"name":"invalid format"#),
        (refusal(9000, &[("tags", "a")]), r#"400 {"tags":"property is not defined"#),
    ] {
        assert!(actual.starts_with(expected), "{actual}");
    }
    assert_eq!(pve.state().clones(), [].into());
}

#[test]
fn a_clone_in_flight_is_locked_and_nameless() {
    let pve = Proxmox::start("alpha");
    pve.state().hold_tasks = true;
    let started = pve.call("POST", CLONE, &[("newid", "200"), ("name", "web"), ("target", "pve2")]);
    let row = || pve.call("GET", "/cluster/resources", &[("type", "vm")]).1["data"][1].clone();
    assert_eq!(
        row(),
        json!({"id": "qemu/200", "type": "qemu", "vmid": 200, "node": "pve1", "status": "unknown", "lock": "clone"})
    );
    pve.state().hold_tasks = false;
    assert_eq!(exit_status(&pve, started), "OK");
    assert_eq!([&row()["name"], &row()["node"]], ["web", "pve2"]);
}

#[test]
fn the_file_must_be_the_last_part_of_an_upload() {
    let pve = Proxmox::start("alpha");
    assert_eq!(upload(&pve, Form::new().part("filename", iso()).text("content", "iso")).0, 501);
    assert_eq!(upload(&pve, Form::new().text("content", "iso").part("file", iso())).0, 501);
    assert_eq!(upload(&pve, Form::new().text("content", "snippets").part("filename", iso())).0, 400);
}

#[test]
fn what_a_token_cannot_see_is_left_out_silently() {
    let pve = Proxmox::start("alpha");
    let token = Token::new("s")
        .grant("/storage", &["Datastore.Audit"])
        .grant("/storage/ceph", &[])
        .grant("/pool/k8s", &["VM.Audit"]);
    pve.state().tokens.insert("narrow@pve!t".into(), token);
    pve.state().vm(9000).pool = Some("k8s".into());
    pve.state().refusal_delay = Duration::ZERO;
    let get = |path, parameters: &[_]| pve.call_as("narrow@pve!t=s", "GET", path, parameters);
    let column =
        |answer: Value, key| answer["data"].as_array().unwrap().iter().map(|row| row[key].clone()).collect::<Value>();

    assert_eq!(column(get("/storage", &[]).1, "storage"), json!(["local", "local-lvm", "nas"]));
    assert_eq!(column(get("/cluster/resources", &[("type", "vm")]).1, "vmid"), json!([9000]));
    assert_eq!(column(get("/nodes", &[]).1, "maxmem"), json!([null, null, null]));
    assert_eq!(
        get("/access/permissions", &[("path", "/storage/x")]).1["data"],
        json!({"/storage/x": {"Datastore.Audit": 1}})
    );
    assert_eq!(get("/nodes/pve1/qemu/555/config", &[]).0, 403, "privileges come before existence");
    assert_eq!(get("/cluster/nextid", &[("vmid", "100")]).0, 400);
    assert_eq!(pve.call_as("narrow@pve!t=wrong", "GET", "/version", &[]), (401, Value::Null));
}

#[test]
fn faults_hit_the_calls_they_name() {
    let pve = Proxmox::start("alpha");
    pve.inject(Fault::on("POST /clone", Effect::LosesReply));
    pve.inject(Fault::on("POST /clone", Effect::IdCollides).after(1));
    pve.inject(Fault::on("POST /clone", Effect::TaskWarns).after(2));
    pve.inject(Fault::on("POST /clone", Effect::lock_timeout()).after(3));
    assert_eq!(pve.call("POST", CLONE, &[("newid", "200")]).0, 596);
    assert!(run(&pve, "POST", CLONE, &[("newid", "201")]).ends_with("config file already exists"));
    assert_eq!(run(&pve, "POST", CLONE, &[("newid", "202")]), "WARNINGS: 1");
    assert!(run(&pve, "POST", CLONE, &[("newid", "203")]).ends_with("got lock request timeout"));
    assert_eq!(pve.state().clones().into_keys().collect::<Vec<_>>(), [200, 202]);
    assert_eq!(pve.state().vm(201).name(), "stranger");

    let other = pve.endpoint_on("pve2");
    pve.set_down(true);
    pve.state().node("pve3").online = false;
    assert_eq!([pve.call("GET", "/version", &[]).0, other.call("GET", "/nodes/pve3/status", &[]).0], [0, 595]);
}

#[test]
fn a_frozen_call_has_run_or_not_as_asked() {
    for (moment, clones) in [(Moment::Before, 0), (Moment::After, 1)] {
        let pve = Proxmox::start("alpha");
        let freeze = pve.freeze("WRITE", 0, moment);
        std::thread::scope(|scope| {
            let caller = scope.spawn(|| pve.call("POST", CLONE, &[("newid", "200")]).0);
            assert_eq!(freeze.wait().parameter("newid"), Some("200"));
            drop(freeze);
            assert_eq!(caller.join().unwrap(), 0);
        });
        assert_eq!(pve.state().clones().len(), clones);
    }
}
