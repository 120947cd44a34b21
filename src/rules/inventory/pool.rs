//! Resource pools.

use super::{Faults, Place, report};
use crate::rules::text::{quoted, suggest};
use crate::rules::{Level, Rule, Scope};
use crate::scheduler::Unfit;

pub const RULES: &[Rule] = &[RESOURCE_POOL_NOT_FOUND];

pub(super) const RESOURCE_POOL_NOT_FOUND: Rule = Rule {
    name: "resource-pool-not-found",
    level: Level::Deny,
    scope: Scope::Inventory,
    summary: "There is no such Proxmox resource pool.",
    about: "`pool` is a resource pool, which groups VMs for permissions. It is neither a storage nor an IP pool.",
    bad: "
kind: ProxmoxMachine
spec: {pool: kubernetes}",
    good: "
kind: ProxmoxMachine
spec: {pool: k8s}",
    check: report,
};

pub(super) fn examine(place: &Place, faults: &mut Faults) {
    for group in place.unfit(|unfit| if let Unfit::Pool(cause) = unfit { Some(cause) } else { None }) {
        let (pool, pools) = (group.cause().absent, place.inventory.pools.iter().flatten().map(String::as_str));
        let hint = suggest(pool, pools).unwrap_or("remove pool, or create it with `pveum pool add`".into());
        let message = format!("Proxmox has no resource pool {}", quoted(pool));
        faults.note_unfit(place, &RESOURCE_POOL_NOT_FOUND, &group, pool, message).hint(hint);
    }
}
