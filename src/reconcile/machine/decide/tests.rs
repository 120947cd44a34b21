use serde_json::{Value, json};

use super::*;
use crate::api::ProxmoxMachine;
use crate::proxmox::{Mark, UnverifiedVm, VmConfig};
use crate::reconcile::machine::outcome::Outcome;

struct Case {
    machine: ProxmoxMachine,
    observed: ObservedVm,
}

/// A machine placed at VMID 101 on pve2. `change` is a merge patch of the object.
fn case(change: Value) -> Case {
    let placement = json!({"token": "a".repeat(32), "vmID": 101, "node": "pve2", "isoStorage": "local"});
    let spec = json!({"placement": placement, "network": {"networkDevices": [{"bridge": "vmbr0"}]}});
    let mut machine = json!({"metadata": {"namespace": "a", "name": "web"}, "spec": spec});
    json_patch::merge(&mut machine, &change);
    Case { machine: serde_json::from_value(machine).unwrap(), observed: ObservedVm::Nothing }
}

fn built() -> Value {
    json!({"spec": {"providerID": "proxmox://u", "virtualMachineID": 101}})
}

fn deleting(mut change: Value) -> Value {
    change["metadata"] = json!({"deletionTimestamp": "2026-01-01T00:00:00Z"});
    change
}

fn seen(node: &str, entries: &[(&str, &str)]) -> UnverifiedVm {
    let base =
        [("smbios1", "uuid=u"), ("scsi0", "ceph:disk,size=20G"), ("net0", "virtio=BC:24:11:00:00:01,bridge=vmbr0")];
    let config = VmConfig(base.iter().chain(entries).map(|&(key, value)| (key.into(), value.into())).collect());
    UnverifiedVm::new(101, node, config)
}

impl Case {
    fn seeing(self, observed: ObservedVm) -> Case {
        Case { observed, ..self }
    }

    fn with_vm(self, node: &str, power: Power, entries: &[(&str, &str)]) -> Case {
        let mark = Mark::of(&self.machine).unwrap();
        let vm = seen(node, &[entries, &[("description", &mark.to_string())]].concat());
        self.seeing(ObservedVm::Ours(vm.owned_by(&mark).unwrap(), power))
    }

    /// The name of the step, or the reason for staying.
    fn step(&self, adjust: impl FnOnce(&mut Situation)) -> String {
        let mut situation = Situation {
            machine: &self.machine,
            spec: &self.machine.spec,
            observed: &self.observed,
            proxmox_changed: None,
            restored: None,
            may_tag_address: true,
            clone_may_land: false,
            has_booted: false,
            should_remove_iso: false,
            destination_is_open: true,
            addresses: Some(&[]),
            holds_claims: false,
            just_grown: false,
            just_loaded: false,
        };
        adjust(&mut situation);
        match decide(&situation) {
            Step::Stay(Outcome::NotReady(why)) => why.reason.as_str().into(),
            step => format!("{step:?}").chars().take_while(char::is_ascii_alphabetic).collect(),
        }
    }

    fn next(&self) -> String {
        self.step(|_| ())
    }
}

#[test]
fn a_machine_with_a_provider_id_is_never_cloned_again() {
    assert_eq!(case(json!({})).next(), "Launch");
    assert_eq!(case(json!({})).seeing(ObservedVm::Taken).next(), "Launch");
    assert_eq!(case(built()).next(), "VMNotFound");
    assert_eq!(case(built()).seeing(ObservedVm::Nameless(101)).next(), "VMNotFound");
}

#[test]
fn a_clone_that_may_be_ours_is_waited_for_even_by_a_deletion() {
    assert_eq!(case(json!({})).seeing(ObservedVm::Nameless(101)).next(), "Cloning");
    assert_eq!(case(deleting(json!({}))).seeing(ObservedVm::Nameless(101)).next(), "Cloning");
    assert_eq!(case(deleting(json!({}))).step(|it| it.clone_may_land = true), "Deleting");
    assert_eq!(case(deleting(json!({}))).next(), "Release");
}

#[test]
fn absence_on_another_proxmox_neither_releases_nor_clones() {
    let proxmox_changed: &NotReady = Box::leak(Box::new(NotReady::blocked(Reason::ProxmoxChanged, "")));
    for change in [json!({}), built(), deleting(built())] {
        assert_eq!(case(change).step(|it| it.proxmox_changed = Some(proxmox_changed)), "ProxmoxChanged");
    }
}

#[test]
fn an_unproven_vm_holds_up_a_deletion_only_if_it_once_was_ours_or_may_be_using_an_address() {
    let unproven = || ObservedVm::Unmarked(seen("pve2", &[]), Adoption::Unproven(""));
    assert_eq!(case(json!({})).seeing(unproven()).next(), "VMNotOwned");
    assert_eq!(case(deleting(built())).seeing(unproven()).next(), "Release");
    assert_eq!(case(deleting(built())).seeing(unproven()).step(|it| it.holds_claims = true), "VMNotOwned");
    assert_eq!(case(deleting(json!({"spec": {"placement": {"uuid": "u"}}}))).seeing(unproven()).next(), "VMNotOwned");
}

#[test]
fn a_clone_goes_to_its_node_or_makes_way_for_another() {
    let astray = case(json!({})).with_vm("pve1", Power::Off, &[]);
    assert_eq!(astray.next(), "Migrate");
    assert_eq!(astray.step(|it| it.destination_is_open = false), "Destroy");
    assert_eq!(case(json!({})).with_vm("pve1", Power::Off, &[("lock", "migrate")]).next(), "VMLocked");
    assert_eq!(case(json!({})).with_vm("pve2", Power::Off, &[]).next(), "Record");
}

#[test]
fn a_vm_is_started_only_with_a_fresh_iso_and_only_before_it_has_served() {
    let cdrom = cdrom::holding("local", &Mark::of(&case(built()).machine).unwrap());
    let loaded = case(built()).with_vm("pve2", Power::Off, &[("scsi1", &cdrom)]);
    assert_eq!(loaded.step(|it| it.addresses = None), "ClaimAddresses");
    assert_eq!(loaded.next(), "Load");
    assert_eq!(loaded.step(|it| it.just_loaded = true), "Start");
    assert_eq!(loaded.step(|it| it.has_booted = true), "VMStopped");
    assert_eq!(case(built()).with_vm("pve2", Power::On, &[]).next(), "AwaitGuest");
}

#[test]
fn only_protection_that_came_with_the_template_is_lifted_for_a_deletion() {
    let protected = ("protection", "1");
    let fresh = case(deleting(built())).with_vm("pve2", Power::On, &[protected]);
    assert_eq!(fresh.next(), "Configure");
    assert_eq!(fresh.step(|it| it.has_booted = true), "Destroy");
    let cdrom = cdrom::holding("local", &Mark::of(&fresh.machine).unwrap());
    assert_eq!(fresh.with_vm("pve2", Power::On, &[protected, ("scsi1", &cdrom)]).next(), "Destroy");
    let astray = case(json!({})).with_vm("pve1", Power::Off, &[protected]);
    assert_eq!(astray.step(|it| it.destination_is_open = false), "Configure");
}
