//! Finding a VM template, and what can be cloned from it.

use super::{Disk, Guest, GuestKind, GuestStatus, Inventory, Lookup, OnDoubt, Privilege, Template, split_tags};
use crate::api::MatchPolicy;

/// If `tags` match: how many of them were not asked for.
fn surplus<'a>(policy: MatchPolicy, wanted: &[String], tags: impl Iterator<Item = &'a str> + Clone) -> Option<usize> {
    if !wanted.iter().all(|wanted| tags.clone().any(|tag| tag.eq_ignore_ascii_case(wanted))) {
        return None;
    }
    let surplus = tags.filter(|tag| !wanted.iter().any(|wanted| tag.eq_ignore_ascii_case(wanted))).count();
    (policy != MatchPolicy::Exact || surplus == 0).then_some(surplus)
}

impl Inventory {
    /// Unknown, too, if the ID is that of an ordinary VM: Proxmox clones those, and its `template` flag lags.
    pub fn template(&self, vmid: u32, on_doubt: OnDoubt) -> Lookup<&Template> {
        Lookup::or_absent_if(self.templates.get(&vmid), || match self.guests.get(&vmid) {
            Some(guest) => guest.kind == GuestKind::Container,
            None => self.permissions.would_show(&format!("/vms/{vmid}"), &[Privilege::VmAudit], on_doubt),
        })
    }

    /// The templates that a selector picks, by rising ID. Several are copies if each is on a node of its own.
    pub fn templates_tagged(
        &self,
        wanted: &[String],
        policy: MatchPolicy,
        on_doubt: OnDoubt,
    ) -> Lookup<Vec<&Template>> {
        let surplus = |template: &Template| surplus(policy, wanted, template.tags.iter().map(String::as_str));
        let mut found: Vec<_> = self.templates.values().filter(|template| surplus(template).is_some()).collect();
        if policy == MatchPolicy::BestSubset {
            let fewest = found.iter().filter_map(|template| surplus(template)).min();
            found.retain(|template| surplus(template) == fewest);
        }
        Lookup::or_absent_if((!found.is_empty()).then_some(found), || {
            self.sees_all_guests()
                && self.permissions.would_show("/vms", &[Privilege::VmAudit], on_doubt)
                && self.maybe_template_tagged(wanted, policy).is_none()
        })
    }

    /// A VM with these tags that may be a template all the same: converted a moment ago, or on a dead node.
    pub fn maybe_template_tagged(&self, wanted: &[String], policy: MatchPolicy) -> Option<(u32, &Guest)> {
        self.guests.iter().map(|(&vmid, guest)| (vmid, guest)).find(|(_, guest)| {
            guest.kind == GuestKind::Vm
                && guest.status != GuestStatus::Running
                && surplus(policy, wanted, split_tags(&guest.tags)).is_some()
        })
    }

    /// A disk of the template, with its slot, whose storage cannot make linked clones.
    pub fn unlinkable_disk<'a>(&self, template: &'a Template) -> Option<(&'a str, &'a Disk)> {
        template.hardware.as_ref()?.linked_disks().find(|(_, disk)| {
            disk.storage().and_then(|id| self.storages.get(id)).is_some_and(|storage| storage.links() == Some(false))
        })
    }

    /// A storage of the template that is node-local, so that one clone call cannot reach another node.
    pub fn local_storage_of<'a>(&self, template: &'a Template) -> Lookup<&'a str> {
        let Some(hardware) = &template.hardware else { return Lookup::Unknown };
        let mut used = hardware.disks.values().filter_map(Disk::storage);
        let local = used.clone().find(|&id| self.storages.get(id).is_some_and(|storage| !storage.shared));
        Lookup::or_absent_if(local, || used.all(|id| self.storages.contains_key(id)))
    }

    /// Whether a linked clone of the template can run on `node`. `None` if that is not known.
    pub fn can_link(&self, template: &Template, node: &str) -> Option<bool> {
        let mut known = true;
        for (_, disk) in template.hardware.as_ref()?.linked_disks() {
            let Some(storage) = disk.storage().and_then(|id| self.storages.get(id)) else {
                known = false;
                continue;
            };
            if storage.links() == Some(false) || !storage.serves(node) || (node != template.node && !storage.shared) {
                return Some(false);
            }
            known &= storage.links().is_some();
        }
        known.then_some(true)
    }
}

#[cfg(test)]
mod tests {
    use super::super::fixture;
    use super::*;

    fn picked(inventory: &Inventory, tags: &str, policy: MatchPolicy) -> Lookup<Vec<u32>> {
        let wanted: Vec<String> = split_tags(tags).map(Into::into).collect();
        match inventory.templates_tagged(&wanted, policy, &|_| {}) {
            Lookup::Present(found) => Lookup::Present(found.iter().map(|template| template.id).collect()),
            Lookup::Absent => Lookup::Absent,
            Lookup::Unknown => Lookup::Unknown,
        }
    }

    #[test]
    fn each_policy_picks_its_templates() {
        let mut inventory = fixture::inventory();
        inventory.templates.get_mut(&9000).unwrap().tags.push("zz".into());
        assert_eq!(picked(&inventory, "V1.34;Local;local", MatchPolicy::Exact), Lookup::Present(vec![9001, 9002]));
        assert_eq!(picked(&inventory, "v1.34", MatchPolicy::Exact), Lookup::Absent);
        assert_eq!(picked(&inventory, "v1.34", MatchPolicy::UniqueSubset), Lookup::Present(vec![9000, 9001, 9002]));
        assert_eq!(picked(&inventory, "v1.34", MatchPolicy::BestSubset), Lookup::Present(vec![9001, 9002]));
    }

    #[test]
    fn no_match_is_unknown_if_one_could_be_hidden_or_just_converted() {
        let mut inventory = fixture::inventory();
        let payroll = inventory.guests.get_mut(&100).unwrap();
        payroll.tags = "new".into();
        assert_eq!(picked(&inventory, "new", MatchPolicy::Exact), Lookup::Absent);
        inventory.guests.get_mut(&100).unwrap().status = GuestStatus::Stopped;
        assert_eq!(picked(&inventory, "new", MatchPolicy::Exact), Lookup::Unknown);
        inventory.permissions = fixture::granted(&[("/vms/9000", &[Privilege::VmAudit])]);
        assert_eq!(picked(&inventory, "other", MatchPolicy::Exact), Lookup::Unknown);
    }

    #[test]
    fn a_linked_clone_needs_a_storage_that_links_and_reaches_the_node() {
        let mut inventory = fixture::inventory();
        let can = |inventory: &Inventory, id, node| inventory.can_link(&inventory.templates[&id], node);
        assert_eq!(can(&inventory, 9000, "pve3"), Some(true));
        assert_eq!(can(&inventory, 9001, "pve1"), Some(true));
        assert_eq!(can(&inventory, 9001, "pve3"), Some(false));
        assert_eq!(can(&inventory, 9005, "pve1"), Some(false));
        assert_eq!(inventory.local_storage_of(&inventory.templates[&9001]), Lookup::Present("local-lvm"));
        inventory.storages.remove("ceph");
        assert_eq!(can(&inventory, 9000, "pve3"), None);
        assert_eq!(inventory.local_storage_of(&inventory.templates[&9000]), Lookup::Unknown);
    }
}
