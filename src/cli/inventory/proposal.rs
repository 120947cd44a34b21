//! The bridge, template, storage, size and nodes that suit a first cluster best. The scheduler says what would work.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use crate::api::{FIRST_NIC, MachineSpec};
use crate::facts::Store;
use crate::facts::inventory::{BridgeKind, Inventory, Privilege, Template};
use crate::proxmox::survey::networks::Networks;
use crate::scheduler::{
    self, Action, Cordon, Need, NodeLoads, Permanence, Request, Target, TemplateUnfit, Unfit, Waivers,
};

/// Three for the control plane, two workers, and one more in a rollout.
pub const MACHINES: u64 = 6;
/// The nodes that a control plane needs to outlive one of them.
pub const SPREAD: usize = 3;
const SIZES: [MachineSize; 3] = [
    MachineSize { cores: 4, memory_mib: 8192, disk_gb: 50 },
    MachineSize { cores: 2, memory_mib: 4096, disk_gb: 30 },
    MachineSize { cores: 2, memory_mib: 2048, disk_gb: 20 },
];

#[derive(Clone, Copy)]
pub struct MachineSize {
    pub cores: u32,
    pub memory_mib: u64,
    pub disk_gb: u64,
}

#[derive(Clone, Copy)]
pub struct Machine<'a> {
    pub template: Option<&'a Template>,
    pub boot_disk: &'a str,
    pub storage: Option<&'a str>,
    pub bridge: Option<&'a str>,
    /// The template's, which a clone keeps.
    pub vlan: Option<u16>,
    pub size: MachineSize,
}

pub struct Proposal<'a> {
    pub machine: Machine<'a>,
    /// Those of which the gate would have nothing to say.
    pub nodes: Vec<String>,
    /// The others, each with a reason.
    pub left_out: Vec<(String, String)>,
    /// Those of them that can take a machine later, if without them the control plane could not be spread.
    pub awaited: Vec<String>,
    /// Whether those nodes have room for [`MACHINES`].
    pub has_room: bool,
}

pub fn propose<'a>(inventory: &'a Inventory, networks: &Networks) -> Proposal<'a> {
    let bridge = bridges(inventory, networks).first().copied();
    let bare = Machine { template: None, boot_disk: "scsi0", storage: None, bridge, vlan: None, size: SIZES[0] };
    let leads_somewhere = networks.subnets.values().any(|it| it.gateway.is_some());
    let with_template = inventory.templates.values().filter_map(|template| {
        // Its own NIC tells more than a bridge without a gateway does, and a tagged one is not in its bridge's subnet.
        let nic = template.hardware.as_ref()?.nics.get(FIRST_NIC).filter(|it| it.vlan.is_some() || !leads_somewhere);
        let nic = nic.filter(|it| {
            inventory
                .nodes
                .values()
                .filter_map(|node| node.bridges.as_ref())
                .any(|all| it.bridge.as_ref().is_some_and(|it| all.contains_key(it)))
        });
        let (bridge, vlan) = nic.map_or((bridge, None), |it| (it.bridge.as_deref(), it.vlan));
        Some(Machine { template: Some(template), boot_disk: boot_disk(template)?.0, bridge, vlan, ..bare })
    });
    let storages = storages(inventory);
    let mut best = judge(inventory, bare);
    for machine in with_template.chain([bare]) {
        let least_gb = machine.template.and_then(boot_disk).map_or(0, |(_, gb)| gb);
        for storage in storages.iter().copied().map(Some).chain(storages.is_empty().then_some(None)) {
            for size in SIZES.map(|size| MachineSize { disk_gb: size.disk_gb.max(least_gb), ..size }) {
                let other = judge(inventory, Machine { storage, size, ..machine });
                if rank(inventory, &other) > rank(inventory, &best) {
                    best = other;
                }
            }
        }
    }
    best
}

/// The best first: one that leads somewhere, on enough nodes.
pub fn bridges<'a>(inventory: &'a Inventory, networks: &Networks) -> Vec<&'a str> {
    let mut nodes: BTreeMap<&str, (usize, BridgeKind)> = BTreeMap::new();
    for (name, &kind) in inventory.nodes.values().filter_map(|node| node.bridges.as_ref()).flatten() {
        nodes.entry(name).or_insert((0, kind)).0 += 1;
    }
    let mut bridges: Vec<_> = nodes.keys().copied().collect();
    bridges.sort_by_cached_key(|&name| {
        let ((count, kind), subnet) = (nodes[name], networks.subnets.get(name));
        let is_plain = kind == BridgeKind::Bridge;
        // A vnet's zone is not known, and so neither is its path.
        let may_use =
            !is_plain || inventory.permissions.holds(&format!("/sdn/zones/localnetwork/{name}"), Privilege::SdnUse);
        Reverse((may_use, subnet.is_some_and(|it| it.gateway.is_some()), count.min(SPREAD), subnet.is_some(), is_plain))
    });
    bridges
}

/// Those that take VM disks.
pub fn storages(inventory: &Inventory) -> Vec<&str> {
    let takers = inventory.storages.iter().filter(|(_, storage)| storage.holds("images") && !storage.disabled);
    takers.map(|(id, _)| id.as_str()).collect()
}

/// Its slot, and its size in GiB.
pub fn boot_disk(template: &Template) -> Option<(&str, u64)> {
    let hardware = template.hardware.as_ref()?;
    let (slot, disk) = hardware.boot_slot().zip(hardware.boot_disk(None))?;
    Some((slot, disk.bytes.unwrap_or(0).div_ceil(1 << 30)))
}

/// Whether its name or tags suggest what the default flavor needs.
pub fn seems_for_kubeadm(template: &Template) -> bool {
    (mentions(template, "k8s") || mentions(template, "kube")) && !mentions(template, "talos")
}

fn mentions(template: &Template, word: &str) -> bool {
    template.tags.iter().chain([&template.name]).any(|text| text.to_ascii_lowercase().contains(word))
}

/// The greater, the better.
fn rank(inventory: &Inventory, proposal: &Proposal) -> impl Ord + use<> {
    let Machine { template, storage, size, .. } = proposal.machine;
    let holds = |path: String, privilege| inventory.permissions.holds(&path, privilege);
    let works = (
        !proposal.nodes.is_empty(),
        template.map(|it| {
            (holds(format!("/vms/{}", it.id), Privilege::VmClone), !mentions(it, "talos"), seems_for_kubeadm(it))
        }),
        storage.map(|id| holds(format!("/storage/{id}"), Privilege::DatastoreAllocateSpace)),
        proposal.has_room,
        proposal.nodes.len().min(SPREAD),
    );
    let own = template.and_then(|it| it.hardware.as_ref()?.disks.get(proposal.machine.boot_disk)?.storage());
    let spaces = storage.and_then(|id| inventory.usage.storages.get(id)).into_iter().flat_map(|it| it.values());
    let suits = (
        own == storage,
        storage.and_then(|id| inventory.storages.get(id)).is_some_and(|it| it.shared),
        // The newest is likely to have the highest ID.
        template.map(|it| it.id),
        // With no node to be had, the smallest shows what else is in the way.
        if proposal.has_room { size.memory_mib } else { u64::MAX - size.memory_mib },
        proposal.nodes.len(),
        spaces.map(|space| space.total.saturating_sub(space.used)).min(),
    );
    (works, suits)
}

fn judge<'a>(inventory: &Inventory, machine: Machine<'a>) -> Proposal<'a> {
    let spec = json!({
        "templateID": machine.template.map(|it| it.id),
        "storage": machine.storage,
        "numSockets": 1,
        "numCores": machine.size.cores,
        "memoryMiB": machine.size.memory_mib,
        "disks": {"bootVolume": {"disk": machine.boot_disk, "sizeGb": machine.size.disk_gb.min(i32::MAX as u64)}},
        "network": {"networkDevices": Vec::from_iter(machine.bridge.map(|it| json!({"name": "net0", "bridge": it})))},
        "allowedNodes": Vec::from_iter(inventory.nodes.keys()),
    });
    let mut proposal =
        Proposal { machine, nodes: Vec::new(), left_out: Vec::new(), awaited: Vec::new(), has_room: false };
    // Only a VMID beyond Proxmox's range fails here, and no node can then take the machine.
    let Ok(spec) = serde_json::from_value::<MachineSpec>(spec) else { return proposal };
    let request = Request {
        target: &Target::new("", &spec, None, None),
        action: Action::Clone,
        inventory,
        on_doubt: &|_| {},
        store: &Store::default(),
        cordon: &Cordon::default(),
        waivers: &Waivers::default(),
    };
    let evaluation = scheduler::evaluate(request, &NodeLoads::default());
    let everywhere = evaluation.unfit.iter().find(|it| !matches!(it, Unfit::Template(TemplateUnfit::Unnamed)));
    let mut open = Vec::new();
    for candidate in &evaluation.candidates {
        match everywhere.or(candidate.unfit.first()) {
            Some(unfit) => proposal.left_out.push((candidate.name.into(), unfit.cause().to_string())),
            None => open.push(candidate),
        }
    }
    proposal.nodes = open.iter().map(|it| it.name.into()).collect();
    if everywhere.is_none() && (1..SPREAD).contains(&open.len()) {
        let passing = evaluation.candidates.iter().filter(|it| {
            !it.unfit.is_empty() && it.unfit.iter().all(|it| it.cause().permanence() != Permanence::Permanent)
        });
        proposal.awaited = passing.map(|it| it.name.into()).collect();
    }
    proposal.has_room = has_room(open.iter().map(|it| evaluation.memory_need(it)))
        && has_room(open.iter().map(|it| evaluation.storage_need(it)));
    proposal
}

/// Takes each node's need, which is none where nothing is a limit. A shared storage counts once.
fn has_room(needs: impl Iterator<Item = Option<Need>>) -> bool {
    let (mut counted, mut slots) = (BTreeSet::new(), 0_u64);
    for need in needs {
        let Some(Need { resource, amount, left, .. }) = need else { return true };
        if counted.insert(resource) {
            slots = slots.saturating_add(left / amount.max(1));
        }
    }
    slots >= MACHINES
}
