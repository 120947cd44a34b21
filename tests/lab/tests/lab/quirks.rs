//! What was seen of Proxmox's own API server, and is easy to get wrong.

use lab::Proxmox;
use lab::proxmox::{Effect, Fault, TOKEN, Vm};

use crate::simulator::{CLONE, VM, run};

pub fn with_vm(vm: Vm) -> Proxmox {
    let pve = Proxmox::start("alpha");
    pve.state().vms.insert(200, vm);
    pve
}

pub fn plain() -> Vm {
    Vm::new(200, "web", "pve1", "ceph")
}

pub fn write(pve: &Proxmox, settings: &[(&str, &str)]) -> u16 {
    pve.call("PUT", &format!("{VM}/config"), settings).0
}

#[test]
fn replacing_or_deleting_a_cloud_init_drive_takes_its_privilege() {
    let pve = with_vm(plain().with("ide2", "ceph:vm-200-cloudinit,media=cdrom"));
    pve.state().token(TOKEN).revoke("VM.Config.Cloudinit");
    let writes = [("ide2", "none,media=cdrom"), ("delete", "ide2"), ("ide0", "none,media=cdrom")];
    assert_eq!(writes.map(|setting| write(&pve, &[setting])), [403, 403, 200]);
}

#[test]
fn a_new_tag_refuses_the_whole_write_where_only_existing_ones_are_allowed() {
    let pve = with_vm(plain());
    pve.state().only_existing_tags = true;
    assert_eq!(write(&pve, &[("cores", "4"), ("tags", "k8s;new")]), 403);
    assert_eq!(write(&pve, &[("tags", "k8s")]), 200);
    assert_eq!(pve.state().vm(200).get("cores"), "1");
}

#[test]
fn a_destroy_that_meets_a_lock_leaves_disks_or_a_stub() {
    for (version, status) in [("9.1.1", "OK"), ("9.2.11", "WARNINGS: 1")] {
        let pve = with_vm(plain());
        pve.state().version = version.into();
        pve.inject(Fault::on("DELETE", Effect::DisksStay));
        assert_eq!(run(&pve, "DELETE", VM, &[]), status);
        assert_eq!(pve.state().files[0].volume, "ceph:vm-200-disk-0");
    }
    let pve = with_vm(plain());
    pve.inject(Fault::on("DELETE", Effect::StubStays));
    assert!(run(&pve, "DELETE", VM, &[]).contains("user_cfg"));
    assert_eq!(pve.call("DELETE", VM, &[]).1["message"], "VM is locked (destroyed)\n");
}

#[test]
fn a_clone_takes_no_raw_device_and_a_mapped_one_only_with_the_privilege() {
    let pve = Proxmox::start("alpha");
    let clone_with = |key, value| {
        *pve.state().vm(9000) = Vm::template(9000, "pve1", "ceph").with(key, value);
        pve.call("POST", CLONE, &[("newid", "200")]).0
    };
    pve.state().token(TOKEN).revoke("Mapping.Use");
    pve.state().version = "9.2.11".into();
    assert_eq!(clone_with("hostpci0", "0000:01:00"), 500);
    assert_eq!([clone_with("hostpci0", "mapping=gpu"), clone_with("cpu", "custom-old")], [403, 403]);
    assert_eq!(clone_with("usb0", "spice"), 200);
}

#[test]
fn a_vmdk_does_not_grow_and_an_unlisted_bridge_works() {
    let pve = with_vm(plain().with("scsi0", "nas:200/vm-200-disk-0.vmdk,size=8G").with("net0", "virtio,bridge=br9"));
    let growth = [("disk", "scsi0"), ("size", "9G")];
    assert_eq!(run(&pve, "PUT", &format!("{VM}/resize"), &growth), "can't resize this image format");
    pve.state().node("pve1").unlisted_bridges.insert("br9".into());
    assert!(!pve.call("GET", "/nodes/pve1/network", &[]).1.to_string().contains("br9"));
    assert_eq!(run(&pve, "POST", &format!("{VM}/status/start"), &[]), "OK");
}

#[test]
fn a_storage_that_is_not_active_is_unknown_and_says_that_it_does_not_exist() {
    let pve = Proxmox::start("alpha");
    pve.state().storage("local").inactive_on.insert("pve1".into());
    let status = run(&pve, "DELETE", "/nodes/pve1/storage/local/content/local:iso/a.iso", &[]);
    assert!(status.ends_with("does not exist or is unreachable"), "{status}");
    let rows = pve.call("GET", "/cluster/resources", &[("type", "storage")]).1;
    let row = rows["data"].as_array().unwrap().iter().find(|row| row["id"] == "storage/pve1/local").unwrap();
    assert_eq!(row["status"], "unknown");
}
