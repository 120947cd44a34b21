//! Data disks, CPUs, PCI devices and what a guest says about its network.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use lab::proxmox::{Effect, Fault, File, TOKEN, Vm, lease};
use lab::{Proxmox, items, text};
use serde_json::{Value, json};

use crate::quirks::{plain, with_vm, write};
use crate::simulator::{VM, exit_status, run};

const CONFIG: &str = "/nodes/pve1/qemu/200/config";

/// The status, and the error's text.
pub fn refusal((code, answer): (u16, Value)) -> String {
    format!("{code} {}", answer.get("errors").unwrap_or(&answer["message"]))
}

pub fn get(pve: &Proxmox, path: &str) -> Value {
    let (code, answer) = pve.call("GET", path, &[]);
    assert_eq!(code, 200, "{answer}");
    answer["data"].clone()
}

pub fn volumes(pve: &Proxmox, node: &str, storage: &str) -> Vec<String> {
    let content = get(pve, &format!("/nodes/{node}/storage/{storage}/content"));
    items(&content).iter().map(|volume| text(&volume["volid"]).into()).collect()
}

fn power(pve: &Proxmox, id: u32, verb: &str) -> String {
    run(pve, "POST", &format!("/nodes/pve1/qemu/{id}/status/{verb}"), &[])
}

#[test]
fn a_disk_that_is_sent_twice_is_allocated_twice_and_all_go_with_the_vm() {
    let pve = with_vm(plain());
    assert_eq!(write(&pve, &[("scsi1", "nas:0.5,ssd=1,discard=on")]), 200);
    assert_eq!(get(&pve, CONFIG)["scsi1"], "nas:200/vm-200-disk-0.raw,discard=on,size=512M,ssd=1");
    assert_eq!(run(&pve, "POST", CONFIG, &[("scsi1", "nas:8,format=qcow2,serial=a")]), "OK");
    assert_eq!(get(&pve, CONFIG)["unused0"], "nas:200/vm-200-disk-0.raw");
    assert_eq!(write(&pve, &[("scsi1", "nas:200/vm-200-disk-1.qcow2,iothread=1")]), 200);
    assert_eq!(get(&pve, CONFIG)["scsi1"], "nas:200/vm-200-disk-1.qcow2,iothread=1,size=8G");
    assert_eq!(volumes(&pve, "pve1", "nas").len(), 2);
    assert_eq!(run(&pve, "DELETE", VM, &[]), "OK");
    assert_eq!(volumes(&pve, "pve1", "nas").len(), 0);
}

#[test]
fn a_deleted_disk_is_only_detached_and_moves_with_the_vm() {
    let pve = with_vm(plain());
    write(&pve, &[("scsi1", "local-lvm:1"), ("scsi2", "local-lvm:2"), ("scsi3", "local-lvm:3"), ("protection", "1")]);
    assert_eq!(write(&pve, &[("delete", "scsi1")]), 500);
    assert_eq!(write(&pve, &[("delete", "protection,scsi1")]), 200);
    assert_eq!(write(&pve, &[("delete", "scsi2"), ("force", "1")]), 200);
    assert_eq!(run(&pve, "POST", &format!("{VM}/migrate"), &[("target", "pve3")]), "OK");
    assert_eq!(volumes(&pve, "pve3", "local-lvm"), ["local-lvm:vm-200-disk-2", "local-lvm:vm-200-disk-0"]);
    assert_eq!(pve.call("PUT", "/nodes/pve3/qemu/200/config", &[("delete", "unused0")]).0, 200);
    assert_eq!(volumes(&pve, "pve3", "local-lvm"), ["local-lvm:vm-200-disk-2"]);
}

#[test]
fn a_running_vm_takes_a_scsi_disk_at_once_and_the_rest_at_its_next_start() {
    let pve = with_vm(Vm { running: true, ..plain() });
    write(&pve, &[("scsi1", "ceph:1"), ("sata0", "ceph:1"), ("scsi0", "ceph:vm-200-disk-0,ssd=1"), ("numa", "1")]);
    assert_eq!(pve.state().vm(200).pending.keys().collect::<Vec<_>>(), ["numa", "sata0", "scsi0"]);
    power(&pve, 200, "stop");
    let vm = pve.state().vm(200).clone();
    assert_eq!([vm.get("sata0"), vm.get("unused0")], ["ceph:vm-200-disk-2,size=1G", ""]);
}

#[test]
fn bad_settings_are_refused() {
    let pve = with_vm(plain());
    pve.state().storage("nas").nodes.insert("pve2".into());
    for (key, value, code, cause) in [
        ("virtio1", "ceph:1,ssd=1", "400", "virtio1.ssd: property is not defined"),
        ("sata1", "ceph:1,iothread=1", "400", "sata1.iothread"),
        ("ide1", "ceph:1,iothread=1", "400", "ide1.iothread"),
        ("scsi1", "ceph:1,discard=1", "400", "enumeration"),
        ("scsi31", "ceph:1", "400", "not defined"),
        ("scsi1", "ceph:32G", "500", "unable to parse"),
        ("scsi1", "/dev/sdb", "500", "Only root"),
        ("scsi1", "ceph:1,format=qcow2", "500", "unsupported format"),
        ("scsi1", "local:1", "400", "does not support vm images"),
        ("scsi1", "nas:1", "500", "not available on node"),
        ("scsi1", "ceph:vm-200-disk-7", "500", "does not exist"),
        ("cpu", "x86-64-v9", "400", "is not defined"),
        ("cpu", "custom-none", "400", "not found"),
        ("cpu", "host,flags=+avx2", "400", "subset"),
        ("numa", "true", "400", "boolean"),
        ("machine", "q36", "400", "regex"),
        ("net1", "virtio,bridge=vmbr0,firewall=2", "400", "boolean"),
        ("net1", "virtio,bridge=vmbr0,queues=65", "400", "queues"),
        ("hostpci0", "0000:01:00", "500", "only root"),
        ("hostpci0", "mapping=gpu,romfile=a", "400", "romfile"),
        ("hugepages", "2", "500", "only root"),
        ("startup", "order=1", "403", "Sys.Modify"),
    ] {
        let actual = refusal(pve.call("PUT", CONFIG, &[(key, value)]));
        assert!(actual.starts_with(code) && actual.contains(cause), "{key}={value}: {actual}");
    }
}

#[test]
fn each_key_takes_its_privilege() {
    let pve = with_vm(plain());
    pve.state().custom_cpus.insert("old".into());
    for (version, key, value, privilege) in [
        ("9.1.1", "scsi1", "ceph:1", "Datastore.AllocateSpace"),
        ("9.1.1", "scsi2", "ceph:1", "VM.Config.Disk"),
        ("9.1.1", "cpu", "custom-old", "Sys.Audit"),
        ("9.1.1", "cpu", "host,flags=+aes", "VM.Config.CPU"),
        ("9.2.11", "cpu", "custom-old", "Mapping.Use"),
        ("9.1.1", "numa", "1", "VM.Config.CPU"),
        ("9.1.1", "onboot", "1", "VM.Config.Options"),
        ("9.1.1", "machine", "pc-q35-99.0", "VM.Config.HWType"),
        ("9.1.1", "net0", "virtio,bridge=vmbr0,firewall=1", "VM.Config.Network"),
        ("9.1.1", "hostpci0", "mapping=gpu", "VM.Config.HWType"),
        ("9.1.1", "delete", "hostpci0", "Mapping.Use"),
    ] {
        pve.state().version = version.into();
        let whole = pve.state().token(TOKEN).clone();
        pve.state().token(TOKEN).revoke(privilege);
        let actual = refusal(pve.call("PUT", CONFIG, &[(key, value)]));
        assert!(actual.starts_with("403") && actual.contains(privilege), "{key}={value}: {actual}");
        *pve.state().token(TOKEN) = whole;
        assert_eq!(write(&pve, &[(key, value)]), 200, "{key}={value}");
    }
    assert!(power(&pve, 200, "start").contains("too old to run machine type"));

    let lists =
        |name: &str| items(&get(&pve, "/nodes/pve1/capabilities/qemu/cpu")).iter().any(|cpu| cpu["name"] == name);
    assert!(lists("custom-old"));
    pve.state().token(TOKEN).revoke("Sys.Audit");
    assert_eq!([lists("custom-old"), lists("x86-64-v2-AES")], [false, true]);
    pve.state().token(TOKEN).revoke("VM.Config.Disk");
    assert!(run(&pve, "POST", CONFIG, &[("scsi3", "ceph:1")]).contains("VM.Config.Disk"), "a POST fails in its task");
}

#[test]
fn a_config_task_holds_the_file_and_only_a_digest_stops_its_twin() {
    let pve = with_vm(plain());
    let digest = get(&pve, CONFIG)["digest"].clone();
    let allocate = || pve.call("POST", CONFIG, &[("scsi1", "ceph:1"), ("digest", text(&digest))]);
    pve.state().hold_tasks = true;
    pve.inject(Fault::on("POST /config", Effect::TaskTakes(Duration::from_millis(200))));
    let (first, second) = (allocate(), allocate());
    assert_eq!(get(&pve, CONFIG)["digest"], digest, "nothing shows the task");
    pve.state().hold_tasks = false;
    assert_eq!(write(&pve, &[("onboot", "1")]), 200);
    assert_eq!(exit_status(&pve, first), "OK");
    assert!(exit_status(&pve, second).starts_with("checksum mismatch"));
    assert!(refusal(allocate()).starts_with("500 \"checksum mismatch"));

    pve.state().lock_timeout = Duration::ZERO;
    pve.inject(Fault::on("POST /config", Effect::TaskTakes(Duration::from_secs(600))));
    pve.call("POST", CONFIG, &[("scsi2", "ceph:1")]);
    assert!(refusal(pve.call("PUT", CONFIG, &[("cores", "2")])).contains("can't lock file"));
    assert!(power(&pve, 200, "start").contains("can't lock file"));
}

#[test]
fn devices_are_taken_at_the_start_and_given_back_at_the_stop() {
    let pve = Proxmox::start("alpha");
    pve.state().map_pci("gpu", &[("pve1", 2)]);
    pve.state().map_pci("nic", &[("pve1", 1)]);
    let start = |id, device| {
        pve.state().vms.insert(id, Vm::new(id, "a", "pve1", "ceph").with("hostpci0", device));
        power(&pve, id, "start")
    };
    pve.state().vm(100).config.insert("hostpci0".into(), "01:00".into());
    assert_eq!(start(200, "mapping=none"), "PCI device mapping not found for 'none'");
    assert_eq!(start(200, "mapping=gpu,pcie=1"), "q35 machine model is not enabled");
    assert_eq!([start(200, "mapping=gpu"), start(202, "mapping=nic")], ["OK", "OK"]);
    assert_eq!(start(201, "mapping=nic"), "PCI device '0000:03:00.0' already in use by VMID '202'");
    assert_eq!(start(201, "mapping=gpu"), "could not find a free device for 'hostpci0'");
    assert_eq!([power(&pve, 200, "stop"), power(&pve, 201, "start")], ["OK", "OK"]);
    assert_eq!(pve.state().vm(201).pci["hostpci0"], "0000:02:00.0");

    let token = pve.state().token(TOKEN).clone();
    *pve.state().token(TOKEN) = token.grant("/mapping/pci/gpu", &[]);
    let mappings = get(&pve, "/cluster/mapping/pci");
    assert_eq!(items(&mappings).len(), 1);
    assert_eq!(mappings[0]["map"], json!(["id=10de:2204,iommugroup=1,node=pve1,path=0000:03:00.0"]));
}

#[test]
fn a_mapping_reports_only_its_first_cards_mediated_devices() {
    let device = "mapping=vgpu,mdev=nvidia-63";
    let pve = with_vm(plain().with("hostpci0", device).with("hostpci1", device).with("hostpci2", device));
    pve.state().map_pci("vgpu", &[("pve1", 2)]).mdev("nvidia-63", 2);
    assert_eq!(power(&pve, 200, "start"), "OK");
    let available = |card| get(&pve, &format!("/nodes/pve1/hardware/pci/{card}/mdev"))[0]["available"].clone();
    assert_eq!(["vgpu", "0000:01:00.0", "0000:02:00.0"].map(available), [0, 0, 1]);
    pve.state().vms.insert(201, plain().with("hostpci0", device).with("hostpci1", device));
    assert_eq!(power(&pve, 201, "start"), "could not create mediated device");
}

#[test]
fn a_vm_with_a_mapped_device_moves_only_when_stopped_and_to_a_node_that_has_one() {
    let pve = with_vm(Vm { running: true, ..plain().with("hostpci0", "mapping=gpu") });
    pve.state().map_pci("gpu", &[("pve1", 1), ("pve2", 1)]);
    let path = format!("{VM}/migrate");
    let migrate = |target| run(&pve, "POST", &path, &[("target", target), ("online", "1")]);
    let check = get(&pve, &path);
    assert_eq!(check["local_resources"], json!(["hostpci0"]));
    assert_eq!(check["not_allowed_nodes"], json!({"pve3": {"unavailable-resources": ["hostpci0"]}}));
    assert_eq!(migrate("pve2"), "migration aborted");
    power(&pve, 200, "stop");
    assert_eq!([migrate("pve3"), migrate("pve2")], ["migration aborted", "OK"]);
}

/// The addresses of each NIC, without its link-local one.
fn reported(pve: &Proxmox) -> Value {
    let answer = get(pve, &format!("{VM}/agent/network-get-interfaces"));
    assert_eq!([&answer["result"][0]["name"], &answer["result"][1]["hardware-address"]], ["lo", "bc:24:11:00:00:0a"]);
    let addresses = |nic: &Value| {
        let all = items(&nic["ip-addresses"]).iter().map(|address| text(&address["ip-address"]));
        all.filter(|address| !address.starts_with("fe80")).collect::<Value>()
    };
    items(&answer["result"])[1..].iter().map(addresses).collect()
}

#[test]
fn a_guest_reports_the_addresses_that_its_iso_asks_for() {
    let netplan = "ethernets:\n  a:\n    match: {macaddress: 'bc:24:11:00:00:0a'}\n    dhcp4: true\n  \
                   b:\n    match: {macaddress: 'BC:24:11:00:00:0B'}\n    addresses: [10.0.0.9/24]\n";
    let unit = BASE64_STANDARD.encode("[Match]\nMACAddress=bc:24:11:00:00:0b\n[Network]\nDHCP=ipv6\n");
    let ignition =
        json!({"ignition": {}, "storage": {"files": [{"contents": {"source": format!("data:;base64,{unit}")}}]}});
    let (first, second) = (lease(200, 0), lease(200, 1));
    for (file, expected) in [
        (netplan.to_owned(), json!([[first.0], ["10.0.0.9"]])),
        (ignition.to_string(), json!([[], [second.1]])),
        (String::new(), json!([[first.0, first.1], [second.0, second.1]])),
    ] {
        let nics = plain().with("net0", "virtio=BC:24:11:00:00:0A").with("net1", "virtio=BC:24:11:00:00:0B");
        let pve = with_vm(nics.with("ide0", "local:iso/a.iso,media=cdrom"));
        let data = format!("CD001\0\0{file}\0\0").into_bytes();
        pve.state().files.push(File { volume: "local:iso/a.iso".into(), node: "pve1".into(), data });
        power(&pve, 200, "start");
        assert_eq!(reported(&pve), expected);
        write(&pve, &[("ide0", "none,media=cdrom")]);
        assert_eq!([power(&pve, 200, "stop"), power(&pve, 200, "start")], ["OK", "OK"]);
        assert_eq!(reported(&pve), expected, "after a start without the ISO");
    }
}

#[test]
fn an_agent_may_answer_before_the_lease_or_with_an_error_of_its_own() {
    let pve = with_vm(Vm { running: true, ..plain().with("net0", "virtio=BC:24:11:00:00:0A") });
    pve.state().vm(200).guest.gets_leases = false;
    assert_eq!(reported(&pve), json!([[]]));
    let error = json!({"error": {"class": "CommandNotFound", "desc": "disabled"}});
    pve.state().vm(200).guest.interfaces = Some(error.clone());
    assert_eq!(get(&pve, &format!("{VM}/agent/network-get-interfaces")), json!({"result": error}));
}
