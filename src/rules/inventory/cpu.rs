//! The CPU that a guest sees.

use super::{Faults, Place, report};
use crate::rules::text::{closest, quoted};
use crate::rules::{Level, Rule, Scope};
use crate::scheduler::Unfit;

pub const RULES: &[Rule] = &[CPU_TYPE_UNKNOWN];

pub(super) const CPU_TYPE_UNKNOWN: Rule = Rule {
    name: "cpu-type-unknown",
    level: Level::Deny,
    scope: Scope::Inventory,
    summary: "Proxmox has no such CPU type.",
    about: "The name is the one under Processors on a VM's Hardware page, in the same case. A custom model, whose name \
            starts with `custom-`, may be hidden from the token, and so is never called unknown.",
    bad: "
kind: ProxmoxMachine
spec: {cpuType: x86_64-v3}",
    good: "
kind: ProxmoxMachine
spec: {cpuType: x86-64-v3}",
    check: report,
};

pub(super) fn examine(place: &Place, faults: &mut Faults) {
    for group in place.unfit(|unfit| if let Unfit::CpuType(cause) = unfit { Some(cause) } else { None }) {
        let (name, known) = (group.cause().absent, place.inventory.cpu_types.iter().flat_map(|all| all.iter()));
        let guess = closest(name, known.map(String::as_str));
        let hint =
            guess.map_or("use one such as host or x86-64-v3".into(), |it| format!("did you mean {}?", quoted(it)));
        let message = format!("Proxmox has no CPU type {}", quoted(name));
        faults.note_unfit(place, &CPU_TYPE_UNKNOWN, &group, name, message).hint(hint);
    }
}
