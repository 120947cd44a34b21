//! A machine's NICs and routing.

use std::collections::HashSet;

use super::inventory::capmox::runs_talos;
use super::text::{listed, quoted};
use super::{Level, MAX_FAULTS, Reporter, Review, Rule, Scope};
use crate::api::foreign::BootstrapProvider;
use crate::api::{FieldPath, Kind, MachineSpec, Nic, NicModel, PolicyRule, Route, field, given, names};
use crate::definition::Group;
use crate::net::Family;
use crate::net::route::{self, RouteError, RouteField};

pub const RULES: &[Rule] =
    &[BRIDGE_MISSING, DEFAULT_CONFLICT, MTU_INVALID, MTU_IGNORED, ROUTE_INVALID, VRF_MEMBER_UNKNOWN, VRF_NAME_INVALID];

/// The least that IPv6 needs.
const MIN_MTU: i32 = 1280;

/// The slots that Proxmox has. Of any more NICs, one is denied for its name, so a costly rule stops here.
pub(super) const MAX_NICS: usize = 32;

/// The NICs that a machine lists, with their places.
pub(super) fn nics<'a>(review: &Review<'a>) -> impl Iterator<Item = (usize, &'a Nic)> + use<'a> {
    review.machine().into_iter().flat_map(|machine| &machine.network.devices).enumerate()
}

pub(super) fn default_flag_name(family: Family) -> &'static str {
    if family == Family::V4 { "defaultIPv4" } else { "defaultIPv6" }
}

const BRIDGE_MISSING: Rule = Rule {
    name: "nic-bridge-missing",
    level: Level::Deny,
    scope: Scope::Object,
    summary: "A NIC has no bridge.",
    about: "The VM would start with no network. A zone's `machineOverrides` may supply the bridge of the default NIC. In \
            a template it is a warning, as a ClusterClass may patch one in.",
    bad: "
kind: ProxmoxMachine
spec:
  network: {networkDevices: [{name: net0}]}",
    good: "
kind: ProxmoxMachine
spec:
  network: {networkDevices: [{name: net0, bridge: vmbr0}]}",
    check: bridge_missing,
};

fn bridge_missing(review: &Review, report: &mut Reporter) {
    for (index, nic) in nics(review).filter(|(_, nic)| given(&nic.bridge).is_none()).take(MAX_NICS) {
        let bridged = |spec: &crate::api::MachineSpec| {
            spec.network.devices.iter().any(|it| it.name == nic.name && given(&it.bridge).is_some())
        };
        let Some(is_uncertain) = super::source::lacks_everywhere(review, bridged).map(|certain| !certain) else {
            continue;
        };
        report
            .fault(
                field!(network.networkDevices[index].bridge),
                &nic.name,
                format!("the NIC {} is attached to nothing", quoted(&nic.name)),
            )
            .hint("name a bridge or SDN vnet, such as vmbr0")
            .warn_if(is_uncertain);
    }
}

const DEFAULT_CONFLICT: Rule = Rule {
    name: "nic-default-conflict",
    level: Level::Deny,
    scope: Scope::Object,
    summary: "Two NICs are the default for one family.",
    about: "One NIC gets the address from the zone's pool. Give the others theirs through `ipPoolRef`.",
    bad: "
kind: ProxmoxMachine
spec:
  network:
    networkDevices:
      - {name: net0, bridge: vmbr0, defaultIPv4: true}
      - {name: net1, bridge: vmbr1, defaultIPv4: true}",
    good: "
kind: ProxmoxMachine
spec:
  network:
    networkDevices:
      - {name: net0, bridge: vmbr0, defaultIPv4: true}
      - {name: net1, bridge: vmbr1, defaultIPv6: true}",
    check: default_conflict,
};

fn default_conflict(review: &Review, report: &mut Reporter) {
    for family in Family::BOTH {
        let mut defaults = nics(review).filter(|(_, nic)| nic.default_flag(family) == Some(true));
        let Some((_, first)) = defaults.next() else { continue };
        for (index, nic) in defaults {
            let message = format!("{} is the default NIC for {family} already", quoted(&first.name));
            report
                .fault(
                    field!(network.networkDevices[index]).child(default_flag_name(family)),
                    format_args!("{} {family}", nic.name),
                    message,
                )
                .hint("keep the flag on one NIC, and give the other its address through ipPoolRef");
        }
    }
}

const MTU_INVALID: Rule = Rule {
    name: "nic-mtu-invalid",
    level: Level::Deny,
    scope: Scope::Object,
    summary: "`mtu` is neither 1 nor at least 1280, or `linkMtu` is below 1280.",
    about: "Below 1280 a link cannot carry IPv6. An `mtu` of 1 takes the bridge's.",
    bad: "
kind: ProxmoxMachine
spec:
  network: {networkDevices: [{name: net0, bridge: vmbr0, mtu: 600}]}",
    good: "
kind: ProxmoxMachine
spec:
  network: {networkDevices: [{name: net0, bridge: vmbr0, mtu: 1}]}",
    check: mtu_invalid,
};

fn mtu_invalid(review: &Review, report: &mut Reporter) {
    for (index, nic) in nics(review) {
        let outer = nic.mtu.filter(|mtu| *mtu != 1 && *mtu < MIN_MTU);
        // v1alpha1 has one field for both.
        let inner = nic.link_mtu.filter(|mtu| *mtu < MIN_MTU && Some(*mtu) != outer);
        for (field, mtu, otherwise) in [("mtu", outer, "1 for the bridge's"), ("linkMtu", inner, "leave it out")] {
            let Some(mtu) = mtu else { continue };
            report
                .fault(
                    field!(network.networkDevices[index]).child(field),
                    mtu,
                    format!("an MTU of {mtu} is below the minimum of {MIN_MTU}"),
                )
                .hint(format!("use {MIN_MTU} or more, such as 1500, or {otherwise}"));
        }
    }
}

const MTU_IGNORED: Rule = Rule {
    name: "nic-mtu-ignored",
    level: Level::Warn,
    scope: Scope::Object,
    summary: "`mtu` is set on a model other than virtio.",
    about: "Proxmox passes an MTU only to virtio NICs.",
    bad: "
kind: ProxmoxMachine
spec:
  network: {networkDevices: [{name: net0, bridge: vmbr0, model: e1000, mtu: 9000}]}",
    good: "
kind: ProxmoxMachine
spec:
  network: {networkDevices: [{name: net0, bridge: vmbr0, model: e1000, linkMtu: 9000}]}",
    check: mtu_ignored,
};

fn mtu_ignored(review: &Review, report: &mut Reporter) {
    for (index, nic) in nics(review).filter(|(_, nic)| nic.mtu.is_some() && nic.model != NicModel::Virtio) {
        report
            .fault(
                field!(network.networkDevices[index].mtu),
                &nic.name,
                format!("Proxmox ignores mtu on the model {}", nic.model.as_str()),
            )
            .hint("use model: virtio, or set the MTU inside the guest with linkMtu");
    }
}

const ROUTE_INVALID: Rule = Rule {
    name: "route-invalid",
    level: Level::Deny,
    scope: Scope::Object,
    summary: "A route or policy rule does not parse, mixes families, lacks a destination, family or table, or names a table other than its VRF's.",
    about: "`to` and `from` take a CIDR, an address, `default` or `all`; `via` takes an address. The last two words need \
            another address beside them, or `is6`, to tell their family. A table or a metric must fit in 32 bits. Talos \
            drops its whole network configuration for a NIC's route without `via`. That only warns on a machine that \
            was cloned from a template.",
    bad: "
kind: ProxmoxMachine
spec:
  network:
    networkDevices:
      - {name: net0, bridge: vmbr0, routes: [{to: 10.50.0.0/40, via: 10.0.0.254}]}",
    good: "
kind: ProxmoxMachine
spec:
  network:
    networkDevices:
      - {name: net0, bridge: vmbr0, routes: [{to: 10.50.0.0/16, via: 10.0.0.254}]}",
    check: route_invalid,
};

fn route_invalid(review: &Review, report: &mut Reporter) {
    route_without_hop(review, report);
    let Some(machine) = review.machine() else { return };
    for (index, nic) in nics(review) {
        routing(report, &|| field!(network.networkDevices[index]), &nic.routes, &nic.routing_policy, None);
    }
    for (index, vrf) in machine.network.vrfs.iter().enumerate() {
        routing(report, &|| field!(network.vrfs[index]), &vrf.routes, &vrf.routing_policy, Some(vrf.table));
    }
}

/// The `via` fields that a machine's NICs leave out, each with its route's destination.
fn missing_hops(machine: &MachineSpec) -> impl Iterator<Item = (FieldPath, &str)> {
    machine.network.devices.iter().enumerate().flat_map(|(index, nic)| {
        let direct = nic.routes.iter().enumerate().filter(|(_, route)| given(&route.via).is_none());
        direct.filter_map(move |(at, route)| {
            Some((field!(network.networkDevices[index].routes[at].via), given(&route.to)?))
        })
    })
}

fn route_without_hop(review: &Review, report: &mut Reporter) {
    const HINT: &str = "set via to the next hop, or move the route to the Talos configuration";
    let message = |to| {
        format!("the route to {} has no via, for which Talos drops the machine's network configuration", quoted(to))
    };
    if let Some(machine) = review.machine().filter(|it| missing_hops(it).next().is_some() && !it.has_vm())
        && runs_talos(review.object, review.siblings)
    {
        // A stored template may have the fault, and its group must still be able to grow and heal.
        let is_clone = review.kind() == Kind::ProxmoxMachine && review.meta().annotation(names::CLONED_FROM).is_some();
        for (field, to) in missing_hops(machine).take(MAX_FAULTS) {
            report.fault(field, format_args!("no via {to}"), message(to)).hint(HINT).warn_if(is_clone);
        }
    }
    // At apply the template usually comes first, before anything shows what it is for.
    if !review.sees_all()
        && let Some(group) = Group::of(review.object, review.objects())
        && group.provider == Some(BootstrapProvider::Talos)
        && let Some(template) = group.template
        && let Some((field, to)) = missing_hops(&template.spec.template.spec).next()
    {
        report
            .fault_from_root(group.template_origin().field, format_args!("no via {to}"), message(to))
            .related(Kind::ProxmoxMachineTemplate, &template.metadata.key(), field!(spec.template.spec).join(field))
            .hint(HINT);
    }
}

fn routing(
    report: &mut Reporter,
    holder: &dyn Fn() -> FieldPath,
    routes: &[Route],
    rules: &[PolicyRule],
    vrf_table: Option<i64>,
) {
    let routes = routes.iter().enumerate().map(|(index, it)| {
        let error = route::route(it.to.as_deref(), it.via.as_deref(), it.is6).err();
        (index, [(RouteField::To, &it.to), (RouteField::Via, &it.via)], error, it.table, it.metric, false)
    });
    let rules = rules.iter().enumerate().map(|(index, it)| {
        let error = route::policy(it.from.as_deref(), it.to.as_deref(), it.is6).err();
        (index, [(RouteField::From, &it.from), (RouteField::To, &it.to)], error, it.table, None, true)
    });
    for (index, sides, error, table, metric, is_rule) in routes.chain(rules) {
        let list = if is_rule { "routingPolicy" } else { "routes" };
        let text = |field: RouteField| {
            sides.iter().find(|side| side.0 == field).and_then(|side| given(side.1)).unwrap_or_default()
        };
        let whole = || sides.map(|(field, _)| text(field)).join(" ");
        let mut fault = |field: RouteField, value: &str, message: String, hint: &str| {
            report
                .fault(holder().child(list).index(index).child(field.name()), format_args!("{field} {value}"), message)
                .hint(hint);
        };
        match error {
            None => {}
            Some(RouteError::Malformed(RouteField::Via)) => {
                fault(
                    RouteField::Via,
                    text(RouteField::Via),
                    format!("{} is not a bare IP address", quoted(text(RouteField::Via))),
                    "write the next hop like 10.0.0.254",
                );
            }
            Some(RouteError::Malformed(field)) => {
                let message = format!("{} is not a CIDR, an address or `default`", quoted(text(field)));
                fault(field, text(field), message, "write it like 10.50.0.0/16");
            }
            Some(RouteError::MixedFamilies(field)) => {
                fault(
                    field,
                    &whole(),
                    format!("{field} is of another IP family than the rest"),
                    "write one entry for each family",
                );
            }
            Some(RouteError::NoDestination) if is_rule => {
                fault(RouteField::From, &whole(), "the rule matches nothing".into(), "set from, to or both")
            }
            Some(RouteError::NoDestination) => {
                fault(RouteField::To, &whole(), "the route has no destination".into(), "set to, such as 10.50.0.0/16")
            }
            Some(RouteError::NoFamily) => {
                let field = sides.iter().find(|side| given(side.1).is_some()).map_or(RouteField::To, |side| side.0);
                fault(
                    field,
                    &whole(),
                    format!("nothing tells whether {} means IPv4 or IPv6", quoted(text(field))),
                    "write 0.0.0.0/0 or ::/0",
                );
            }
        }
        for (field, number) in [(RouteField::Table, table), (RouteField::Metric, metric)] {
            if let Some(number) = number.filter(|number| u32::try_from(*number).is_err()) {
                let message = format!("the kernel has no {field} {number}");
                fault(field, &number.to_string(), message, "use a number from 0 to 4294967295");
            }
        }
        match (table.filter(|table| *table != 0), vrf_table) {
            (None, None) if is_rule => fault(
                RouteField::Table,
                &whole(),
                "a NIC's rule needs a table to send traffic to".into(),
                "set table, or move the rule to a VRF",
            ),
            (Some(table), Some(own)) if table != own => {
                fault(
                    RouteField::Table,
                    &table.to_string(),
                    format!("the VRF's table is {own}, not {table}"),
                    "leave table out",
                );
            }
            _ => {}
        }
    }
}

const VRF_MEMBER_UNKNOWN: Rule = Rule {
    name: "vrf-member-unknown",
    level: Level::Deny,
    scope: Scope::Object,
    summary: "A VRF lists a NIC that the machine lacks.",
    about: "Members go by their names in Proxmox, such as `net1`, and not by those in the guest.",
    bad: "
kind: ProxmoxMachine
spec:
  network:
    networkDevices: [{name: net0, bridge: vmbr0}]
    vrfs: [{name: vrf-lb, table: 500, interfaces: [net1]}]",
    good: "
kind: ProxmoxMachine
spec:
  network:
    networkDevices: [{name: net0, bridge: vmbr0}, {name: net1, bridge: vmbr1}]
    vrfs: [{name: vrf-lb, table: 500, interfaces: [net1]}]",
    check: vrf_member_unknown,
};

fn vrf_member_unknown(review: &Review, report: &mut Reporter) {
    let Some(network) = review.machine().map(|machine| &machine.network).filter(|network| !network.vrfs.is_empty())
    else {
        return;
    };
    let nics = network.nics();
    let known: HashSet<&str> = nics.iter().map(|nic| nic.name.as_str()).collect();
    let hint = format!("add that NIC, or use one of {}", listed(nics.iter().map(|nic| nic.name.as_str())));
    for (index, vrf) in network.vrfs.iter().enumerate() {
        for (place, member) in vrf.interfaces.iter().enumerate().filter(|(_, member)| !known.contains(member.as_str()))
        {
            let message = format!("the machine has no NIC {}", quoted(member));
            report.fault(field!(network.vrfs[index].interfaces[place]), member, message).hint(&hint);
        }
    }
}

const VRF_NAME_INVALID: Rule = Rule {
    name: "vrf-name-invalid",
    level: Level::Deny,
    scope: Scope::Object,
    summary: "A VRF's name cannot be that of a device in the guest.",
    about: "It has at most 15 letters, digits, `-`, `_` and `.`. The guest's network configuration calls the NICs `eth0`, \
            `eth1` and so on, so those names are taken.",
    bad: "
kind: ProxmoxMachine
spec:
  network:
    vrfs: [{name: vrf-load-balancer, table: 500}]",
    good: "
kind: ProxmoxMachine
spec:
  network:
    vrfs: [{name: vrf-lb, table: 500}]",
    check: vrf_name_invalid,
};

fn vrf_name_invalid(review: &Review, report: &mut Reporter) {
    let Some(network) = review.machine().map(|machine| &machine.network) else { return };
    let links = network.devices.len() + usize::from(network.keeps_template_nic());
    for (index, vrf) in network.vrfs.iter().enumerate() {
        let (name, Some(problem)) = (&vrf.name, vrf.name_problem(links)) else { continue };
        report
            .fault(field!(network.vrfs[index].name), name, format!("{} {problem}", quoted(name)))
            .hint("use at most 15 letters, digits, -, _ and ., such as vrf-lb");
    }
}

#[cfg(test)]
mod tests {
    use crate::rules::examples::found;

    #[test]
    fn each_fault_of_a_route_is_reported_at_its_field() {
        let manifests = "
kind: ProxmoxMachine
spec:
  network:
    networkDevices:
      - routes: [{via: 10.0.0.1}, {to: default}, {to: '::/0', via: 10.0.0.1}, {to: default, via: 10.0.0.1, table: 7}]
        routingPolicy: [{from: all, is6: true}]
    vrfs: [{name: vrf, table: 500, routes: [{to: 10.0.0.0/8, table: 501}], routingPolicy: [{}, {to: 10.0.0.1, table: 500}]}]";
        let fields: Vec<_> =
            found("route-invalid", manifests).iter().map(|it| it.replace("deny spec.network.", "")).collect();
        let on_nic = ["routes[0].to", "routes[1].to", "routes[2].via", "routingPolicy[0].table"]
            .map(|it| format!("networkDevices[0].{it}"));
        assert_eq!(
            fields,
            [&on_nic[..], &["vrfs[0].routes[0].table".into(), "vrfs[0].routingPolicy[0].from".into()]].concat()
        );
    }

    #[test]
    fn what_the_guests_kernel_would_refuse_is_denied() {
        let manifests = "
kind: ProxmoxMachine
spec:
  network:
    networkDevices: [{routes: [{to: 10.0.0.0/8, table: -1, metric: 4294967296}, {to: 10.0.0.0/8, metric: 4294967295}]}]
    vrfs: [{name: fifteen-letters}, {name: sixteen--letters}, {name: a b}, {name: eth0}, {name: eth1}]";
        let route = |field| format!("deny spec.network.networkDevices[0].routes[0].{field}");
        assert_eq!(found("route-invalid", manifests), ["table", "metric"].map(route));
        assert_eq!(
            found("vrf-name-invalid", manifests),
            [1, 2, 3].map(|it| format!("deny spec.network.vrfs[{it}].name"))
        );
    }
}
