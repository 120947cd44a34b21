//! Whether a VM without our mark is the one that CAPMOX built for a machine.
//!
//! A tenant can write any VMID and name into a machine. What they cannot guess is a stranger's SMBIOS uuid.

use crate::api::{ProxmoxMachine, given};
use crate::proxmox::{Mark, Marking, UnverifiedVm};

#[derive(Clone, Debug, PartialEq)]
pub enum Adoption {
    /// `token` is that of a mark which names the machine already, as after a return to CAPMOX pruned its placement.
    Adopt { token: Option<String> },
    /// It is certainly not the machine's.
    Stranger,
    /// It may be the machine's, so it is neither touched nor replaced. The text continues "It is not adopted, because".
    Unproven(&'static str),
}

/// What the machine and the VM alone do not tell.
#[derive(Clone, Copy, Debug, Default)]
pub struct Evidence {
    pub through_region: bool,
    pub has_rival: bool,
    /// Proxmox confirms that this very VMID was cloned for the machine.
    pub clone_is_logged: bool,
}

pub fn weigh(machine: &ProxmoxMachine, vm: &UnverifiedVm, evidence: Evidence) -> Adoption {
    let (spec, mark) = (&machine.spec, Mark::of(machine).filter(|mark| mark.vmid == vm.id));
    if mark.as_ref().is_some_and(|mark| mark.is_written_on(&vm.config)) {
        return Adoption::Unproven("it has the machine's mark, but another SMBIOS uuid");
    }
    let is_at_its_vmid = spec.vmid == Some(vm.id.into()) || (spec.has_provider_id() && mark.is_some());
    let in_id = given(&spec.provider_id).and_then(|id| id.strip_prefix("proxmox://")).filter(|id| !id.contains('/'));
    let uuid = in_id.or(spec.placement.as_ref().and_then(|placement| given(&placement.uuid)));
    let same_uuid = uuid.map(|uuid| vm.config.uuid().is_some_and(|found| found.eq_ignore_ascii_case(uuid)));
    let same_name = vm.config.get("name") == Some(&machine.metadata.name);
    if !is_at_its_vmid || vm.config.is_template() || !same_uuid.unwrap_or(same_name) {
        return Adoption::Stranger;
    }
    let token = match Marking::of(&vm.config, vm.id) {
        Marking::None => None,
        Marking::For { machine: named, token } if named == machine.metadata.key() && Mark::of(machine).is_none() => {
            Some(token)
        }
        Marking::Unreadable if same_uuid.is_some() => {
            return Adoption::Unproven("the ownership mark in its notes is damaged, or of a later version");
        }
        _ => return Adoption::Stranger,
    };
    Adoption::Unproven(match evidence {
        Evidence { through_region: true, .. } => "a region's token is never used on a VM without the ownership mark",
        Evidence { has_rival: true, .. } => "another ProxmoxMachine claims it too. Delete the one that is a copy",
        _ if !same_name => "it has another name. Give it the machine's",
        Evidence { clone_is_logged: false, .. } if same_uuid.is_none() => {
            "nothing proves that it was cloned for this machine. Set spec.providerID to proxmox://<its SMBIOS uuid>"
        }
        _ => return Adoption::Adopt { token },
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::api::Key;
    use crate::proxmox::VmConfig;

    const UUID: &str = "11111111-2222-3333-4444-555555555555";

    fn verdict_on(change: Value, config: &[(&str, &str)], evidence: Evidence) -> Adoption {
        let mut spec = json!({"virtualMachineID": 101, "providerID": format!("proxmox://{UUID}")});
        json_patch::merge(&mut spec, &change);
        let machine = serde_json::from_value(json!({"metadata": {"namespace": "a", "name": "web"}, "spec": spec}));
        let smbios = format!("uuid={UUID}");
        let entries = [("name", "web"), ("smbios1", &smbios)].into_iter().chain(config.iter().copied());
        let config = VmConfig(entries.map(|(key, value)| (key.into(), value.into())).collect());
        weigh(&machine.unwrap(), &UnverifiedVm::new(101, "pve1", config), evidence)
    }

    fn mark(namespace: &str) -> String {
        Mark { machine: Key::new(namespace, "web"), vmid: 101, token: "a".repeat(32), uuid: None }.to_string()
    }

    #[test]
    fn id_name_and_uuid_must_all_match_a_vm_without_a_mark() {
        let on = |change, config: &[(&str, &str)]| verdict_on(change, config, Evidence::default());
        assert_eq!(on(json!({}), &[]), Adoption::Adopt { token: None });
        assert_eq!(on(json!({"virtualMachineID": 102}), &[]), Adoption::Stranger);
        assert_eq!(on(json!({}), &[("smbios1", "uuid=other")]), Adoption::Stranger);
        assert_eq!(on(json!({}), &[("description", &mark("b"))]), Adoption::Stranger);
        assert_eq!(on(json!({}), &[("template", "1")]), Adoption::Stranger);
        assert!(matches!(on(json!({}), &[("name", "payroll")]), Adoption::Unproven(_)));
    }

    #[test]
    fn a_region_or_a_rival_rules_adoption_out() {
        for (through_region, has_rival) in [(true, false), (false, true)] {
            let evidence = Evidence { through_region, has_rival, clone_is_logged: true };
            assert!(matches!(verdict_on(json!({}), &[], evidence), Adoption::Unproven(_)));
        }
    }

    #[test]
    fn without_a_uuid_only_the_clones_log_will_do() {
        let (no_uuid, logged) =
            (json!({"providerID": null}), Evidence { clone_is_logged: true, ..Evidence::default() });
        assert!(matches!(verdict_on(no_uuid.clone(), &[], Evidence::default()), Adoption::Unproven(_)));
        assert_eq!(verdict_on(no_uuid.clone(), &[], logged), Adoption::Adopt { token: None });
        assert_eq!(verdict_on(no_uuid, &[("name", "payroll")], logged), Adoption::Stranger);
    }

    #[test]
    fn a_machine_that_lost_its_placement_takes_the_token_of_its_mark() {
        let marked = |change| verdict_on(change, &[("description", &mark("a"))], Evidence::default());
        assert_eq!(marked(json!({})), Adoption::Adopt { token: Some("a".repeat(32)) });
        assert_eq!(marked(json!({"placement": {"vmID": 101, "token": "b".repeat(32)}})), Adoption::Stranger);
    }
}
