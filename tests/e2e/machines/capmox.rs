//! Objects and VMs as each version of CAPMOX leaves them.

use lab::proxmox::File;

use super::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    /// The clone has been asked for, and only its task is recorded.
    Cloned,
    /// Configured and given its ISO, but never started.
    Loaded,
    /// Running, with its ISO still attached.
    Running,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Version {
    /// v1alpha1 objects.
    Seven,
    /// 0.8 or 0.9 after an upgrade from 0.7, whose claims keep their names.
    Upgraded,
    /// 0.8 and 0.9 leave the same.
    Nine,
}

/// Leaves a machine at VMID `id`. No reconciler may be running.
pub fn leave_machine(w: &Workload, version: Version, stage: Stage, name: &str, id: u32) -> Value {
    let mut machine = w.machine(name, json!({"virtualMachineID": id, "numCores": 2, "description": "by CAPMOX"}));
    machine["metadata"]["finalizers"] = json!([FINALIZER]);
    if version == Version::Seven {
        machine["apiVersion"] = support::V1ALPHA1.into();
        machine["spec"]["network"] = json!({"default": {"bridge": "vmbr0", "model": "virtio"}});
    }
    let parameters = [("newid", &*id.to_string()), ("name", name), ("full", "1"), ("description", "by CAPMOX")];
    let (_, reply) = w.pve.call("POST", "/nodes/pve1/qemu/9000/clone", &parameters);
    let task = reply["data"].as_str().expect("a task").to_owned();
    let uuid = wait_for("the clone", || Some(w.pve.state().vm(id).uuid().to_owned()).filter(|uuid| !uuid.is_empty()));
    if stage != Stage::Cloned {
        machine["spec"]["providerID"] = format!("proxmox://{uuid}").into();
        let (volume, mut state) = (format!("local:iso/user-data-{id}.iso"), w.pve.state());
        let vm = state.vm(id).clone().with("cores", "2").with("ide0", &format!("{volume},media=cdrom"));
        *state.vm(id) = Vm { running: stage == Stage::Running, ..vm.with("tags", "go-proxmox+cloud-init;k8s;v1.34") };
        state.files.push(File { volume, node: "pve1".into(), data: b"CAPMOX's ISO".to_vec() });
    }
    let machine = w.kube.create(&machine).ok();
    let is_done = stage == Stage::Running;
    let owner_spec = json!({"providerID": is_done.then_some(&machine["spec"]["providerID"])});
    let owner = w.kube.create(&w.capi_machine(name, owner_spec)).ok();
    w.kube.patch(&machine, json!({"metadata": {"ownerReferences": [controller(&owner)]}})).ok();

    let time = "2026-01-01T00:00:00Z";
    let reason = if is_done { "Provisioned" } else { "Cloning" };
    let state = json!({"status": if is_done { "True" } else { "False" }, "reason": reason, "message": "", "lastTransitionTime": time});
    let conditions = |kinds: &[&str]| kinds.iter().map(|kind| merged(&state, json!({"type": kind}))).collect::<Value>();
    let status = match version {
        Version::Seven => json!({"ready": is_done, "conditions": conditions(&["Ready", "VMProvisioned"])}),
        _ => json!({
            "initialization": {"provisioned": is_done},
            "conditions": conditions(&["Ready", "VirtualMachineProvisioned", "VMProvisioned"]),
        }),
    };
    let status = merged(&status, json!({"proxmoxNode": "pve1", "taskRef": (stage == Stage::Cloned).then_some(task)}));
    w.kube.patch_status(&machine, status).ok();

    if stage != Stage::Cloned {
        let claim = if version == Version::Nine { format!("{name}-net0-00-inet") } else { format!("{name}-net0-inet") };
        let pool = json!({"apiGroup": "ipam.cluster.x-k8s.io", "kind": "InClusterIPPool", "name": "demo-v4-icip"});
        let owners = json!({"metadata": {"ownerReferences": [controller(&machine)]}});
        let claim = w.kube.create(&merged(&w.object("IPAddressClaim", &claim, json!({"poolRef": pool})), owners)).ok();
        w.kube.wait(&claim, "an address", |claim| claim["status"]["addressRef"].is_object());
    }
    machine
}

pub fn controller(owner: &Value) -> Value {
    let (name, uid) = (&owner["metadata"]["name"], &owner["metadata"]["uid"]);
    json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": uid, "controller": true})
}
