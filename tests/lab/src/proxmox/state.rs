//! Everything that a simulated cluster holds.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::access::{PRIVILEGES, Token};
use super::download::Served;
use super::faults::Fault;
use super::hypervisor::Hypervisor;
use super::pci::PciMapping;
use super::request::{Error, fail};
use super::tasks::{Job, Task};
use super::vm::{Guest, Statistics, Vm};
use super::{SECRET, TOKEN};

pub const GIB: u64 = 1 << 30;

pub struct State {
    /// The cluster's name. Empty for a node that is in no cluster.
    pub name: String,
    /// From 9 on, some privileges and answers differ from 8's.
    pub version: String,
    pub quorate: bool,
    pub nodes: BTreeMap<String, Node>,
    pub storages: BTreeMap<String, Storage>,
    /// The ISOs and other files that are on storages now, and the disks that have outlived their VMs.
    pub files: Vec<File>,
    /// Every file ever uploaded, deleted ones too.
    pub uploads: Vec<File>,
    /// What the nodes can download. The host of any other URL does not resolve.
    pub urls: BTreeMap<String, Served>,
    /// The node and URL of each download that did not find its file there already.
    pub downloads: Vec<(String, String)>,
    /// SDN vnets, each with its zone.
    pub vnets: BTreeMap<String, String>,
    /// Those of the vnets that take a NIC with a VLAN.
    pub vlan_aware: BTreeSet<String>,
    pub pools: BTreeSet<String>,
    /// See [`State::map_pci`].
    pub pci_mappings: BTreeMap<String, PciMapping>,
    /// The names of the custom CPU models, without `custom-`.
    pub custom_cpus: BTreeSet<String>,
    pub vms: BTreeMap<u32, Vm>,
    pub tokens: BTreeMap<String, Token>,
    pub tasks: Vec<Task>,
    pub calls: Vec<Call>,
    pub faults: Vec<Fault>,
    /// With one, real guests answer the agent calls, in place of each VM's [`Guest`].
    pub hypervisor: Option<Arc<dyn Hypervisor>>,

    /// How long a clone takes, or the creation of a VM.
    pub clone_time: Duration,
    pub download_time: Duration,
    /// The most downloads that were ever in flight at once.
    pub peak_downloads: usize,
    /// How long any other task takes, and how long HA takes to act on a request.
    pub task_time: Duration,
    /// How long a write or a task waits for a VM's configuration file while another task has it.
    pub lock_timeout: Duration,
    /// While set, tasks start but do not end.
    pub hold_tasks: bool,
    /// With more clones than this in flight to one storage, the next one fails with a lock timeout.
    pub clones_per_storage: usize,
    /// The most clones that were ever in flight at once.
    pub peak_clones: usize,
    /// With more destroy tasks than this in flight, the next one meets the storage's lock: see [`Effect::DisksStay`].
    ///
    /// [`Effect::DisksStay`]: super::Effect::DisksStay
    pub destroys_at_once: usize,
    /// The datacenter's `user-tag-access: user-allow=existing`. A tag that no guest has takes `Sys.Modify` on `/`.
    pub only_existing_tags: bool,
    /// When each running VM was started. One that is not listed has been up for a day.
    pub started: BTreeMap<u32, Instant>,
    /// How long a 401 is held back.
    pub refusal_delay: Duration,
    /// Before 2025, an error's text was only in the HTTP reason phrase.
    pub errors_in_body: bool,
    /// Whether every number in an answer is sent as a string, as some always are.
    pub numbers_as_strings: bool,

    pub(super) statistics: Option<BTreeMap<u32, Statistics>>,
    pub(super) jobs: Vec<Job>,
}

#[derive(Clone, Debug)]
pub struct Node {
    /// An offline node's calls answer 595.
    pub online: bool,
    pub address: String,
    pub cpus: u32,
    /// In bytes.
    pub memory: u64,
    /// Such as `online` or `maintenance`; none if HA never ran.
    pub hastate: Option<String>,
    pub bridges: BTreeSet<String>,
    /// Bridges from `/etc/network/interfaces.d`, which work but are in no list.
    pub unlisted_bridges: BTreeSet<String>,
    /// Of the bridges that are configured with one.
    pub mtus: BTreeMap<String, u32>,
    /// It takes over 5 s to answer `pvesm status` over SSH, so an upload that another node takes for it is dropped.
    pub slow_over_ssh: bool,
    pub fingerprint: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Storage {
    /// Its type, such as `dir` or `rbd`.
    pub kind: String,
    pub content: BTreeSet<String>,
    pub shared: bool,
    /// Empty means all.
    pub nodes: BTreeSet<String>,
    pub disabled: bool,
    /// The nodes on which it is enabled, but cannot be activated.
    pub inactive_on: BTreeSet<String>,
    /// In bytes.
    pub capacity: u64,
    /// `path`, `server`, `vgname` and the like.
    pub options: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct File {
    /// Such as `local:iso/a.iso`.
    pub volume: String,
    /// Where it was put. On a shared storage, every node sees it.
    pub node: String,
    pub data: Vec<u8>,
}

/// One request to the API.
#[derive(Clone, Debug)]
pub struct Call {
    pub method: String,
    /// Decoded, and without `/api2/json`.
    pub path: String,
    pub parameters: Vec<(String, String)>,
    pub token: String,
    /// 0 until it is answered.
    pub status: u16,
}

impl Call {
    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.parameters.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    pub fn is_write(&self) -> bool {
        self.method != "GET"
    }

    /// Whether each word of `pattern` is the method or a part of the path. `WRITE` stands for any method but GET.
    pub fn matches(&self, pattern: &str) -> bool {
        pattern.split_whitespace().all(|word| match word {
            "WRITE" => self.is_write(),
            "GET" | "POST" | "PUT" | "DELETE" => word == self.method,
            _ => self.path.contains(word),
        })
    }
}

impl Node {
    /// An online node with 32 CPUs, 512 GiB, and the bridges vmbr0 and vmbr1.
    pub fn new(address: &str) -> Self {
        Self {
            online: true,
            address: address.into(),
            cpus: 32,
            memory: 512 * GIB,
            hastate: None,
            bridges: set("vmbr0,vmbr1"),
            unlisted_bridges: BTreeSet::new(),
            mtus: BTreeMap::new(),
            slow_over_ssh: false,
            fingerprint: ["00"; 32].join(":"),
        }
    }
}

impl Storage {
    /// A storage on every node; `content` is a comma list.
    pub fn new(kind: &str, content: &str) -> Self {
        Self {
            kind: kind.into(),
            content: set(content),
            shared: matches!(kind, "nfs" | "cifs" | "cephfs" | "rbd" | "zfs" | "iscsi" | "pbs"),
            nodes: BTreeSet::new(),
            disabled: false,
            inactive_on: BTreeSet::new(),
            capacity: 100_000 * GIB,
            options: BTreeMap::new(),
        }
    }

    pub fn with(mut self, option: &str, value: &str) -> Self {
        self.options.insert(option.into(), value.into());
        self
    }

    /// Restricts it to the nodes in a comma list.
    pub fn only_on(self, nodes: &str) -> Self {
        Self { nodes: set(nodes), ..self }
    }

    pub(super) fn is_enabled_on(&self, node: &str) -> bool {
        !self.disabled && (self.nodes.is_empty() || self.nodes.contains(node))
    }

    pub(super) fn is_active_on(&self, node: &str) -> bool {
        self.is_enabled_on(node) && !self.inactive_on.contains(node)
    }

    pub(super) fn is_file_based(&self) -> bool {
        matches!(self.kind.as_str(), "dir" | "nfs" | "cifs" | "cephfs" | "btrfs")
    }

    pub(super) fn has_base_images(&self) -> bool {
        !matches!(self.kind.as_str(), "lvm" | "iscsi")
    }

    pub(super) fn folder(&self, id: &str) -> String {
        self.options.get("path").cloned().unwrap_or_else(|| format!("/mnt/pve/{id}"))
    }

    /// What follows the colon in the ID of a VM's volume.
    pub(super) fn volume_name(&self, id: u32, name: &str, format: &str) -> String {
        if self.is_file_based() { format!("{id}/{name}.{format}") } else { name.into() }
    }

    /// The disk formats that it can hold, the default first.
    pub(super) fn formats(&self) -> &'static [&'static str] {
        if matches!(self.kind.as_str(), "dir" | "nfs" | "cifs") { &["raw", "qcow2", "vmdk"] } else { &["raw"] }
    }
}

impl State {
    /// - Nodes pve1 to pve3 at 192.0.2.11 to .13 (see [`Node::new`]), the vnet `tenants` and the pool `k8s`.
    /// - Storages `local` (dir, ISOs but no images), `local-lvm` (lvmthin), `ceph` (rbd) and `nas` (nfs, images).
    /// - Template 9000 on pve1 and `ceph`, tagged `k8s;v1.34`; see [`Vm::template`].
    /// - Templates 9001 on pve1 and 9002 on pve2, on `local-lvm`, tagged `local;v1.34`.
    /// - VM 100, `payroll`, running on pve1, which is somebody else's.
    pub fn new(name: &str) -> Self {
        let storages = [
            ("local", Storage::new("dir", "iso,vztmpl,backup").with("path", "/var/lib/vz")),
            ("local-lvm", Storage::new("lvmthin", "images,rootdir").with("vgname", "pve").with("thinpool", "data")),
            ("ceph", Storage::new("rbd", "images,rootdir").with("pool", "vms")),
            ("nas", Storage::new("nfs", "images").with("server", "192.0.2.20").with("export", "/vms")),
        ];
        let vms = [
            (100, Vm { running: true, ..Vm::new(100, "payroll", "pve1", "ceph") }),
            (9000, Vm::template(9000, "pve1", "ceph").with("tags", "k8s;v1.34")),
            (9001, Vm::template(9001, "pve1", "local-lvm").with("tags", "local;v1.34")),
            (9002, Vm::template(9002, "pve2", "local-lvm").with("tags", "local;v1.34")),
        ];
        Self {
            name: name.into(),
            version: "9.1.1".into(),
            quorate: true,
            nodes: (1..=3).map(|n| (format!("pve{n}"), Node::new(&format!("192.0.2.1{n}")))).collect(),
            storages: storages.into_iter().map(|(id, storage)| (id.into(), storage)).collect(),
            files: Vec::new(),
            uploads: Vec::new(),
            urls: BTreeMap::new(),
            downloads: Vec::new(),
            vnets: [("tenants".into(), "lab".into())].into(),
            vlan_aware: set("tenants"),
            pools: set("k8s"),
            pci_mappings: BTreeMap::new(),
            custom_cpus: BTreeSet::new(),
            vms: vms.into(),
            tokens: [(TOKEN.into(), Token::new(SECRET).grant("/", PRIVILEGES))].into(),
            tasks: Vec::new(),
            calls: Vec::new(),
            faults: Vec::new(),
            hypervisor: None,
            clone_time: Duration::from_millis(50),
            download_time: Duration::from_millis(50),
            peak_downloads: 0,
            task_time: Duration::from_millis(5),
            lock_timeout: Duration::from_secs(10),
            hold_tasks: false,
            clones_per_storage: usize::MAX,
            peak_clones: 0,
            destroys_at_once: usize::MAX,
            only_existing_tags: false,
            started: BTreeMap::new(),
            refusal_delay: Duration::from_secs(3),
            errors_in_body: true,
            numbers_as_strings: false,
            statistics: None,
            jobs: Vec::new(),
        }
    }

    #[track_caller]
    pub fn node(&mut self, name: &str) -> &mut Node {
        self.nodes.get_mut(name).unwrap_or_else(|| panic!("the simulator has no node {name}"))
    }

    #[track_caller]
    pub fn storage(&mut self, id: &str) -> &mut Storage {
        self.storages.get_mut(id).unwrap_or_else(|| panic!("the simulator has no storage {id}"))
    }

    #[track_caller]
    pub fn vm(&mut self, id: u32) -> &mut Vm {
        self.vms.get_mut(&id).unwrap_or_else(|| panic!("the simulator has no VM {id}"))
    }

    #[track_caller]
    pub fn token(&mut self, id: &str) -> &mut Token {
        self.tokens.get_mut(id).unwrap_or_else(|| panic!("the simulator has no token {id}"))
    }

    /// The VMs that were created through the API, not cloned, and still exist. Half-made ones count.
    pub fn created(&self) -> BTreeMap<u32, Vm> {
        self.vms.iter().filter(|(_, vm)| vm.created).map(|(id, vm)| (*id, vm.clone())).collect()
    }

    /// The VMs that were cloned through the API and still exist.
    pub fn clones(&self) -> BTreeMap<u32, Vm> {
        self.vms.iter().filter(|(_, vm)| vm.cloned_from.is_some()).map(|(id, vm)| (*id, vm.clone())).collect()
    }

    /// Sets what runs inside every VM, and so inside future clones.
    pub fn set_guests(&mut self, guest: &Guest) {
        self.vms.values_mut().for_each(|vm| vm.guest = guest.clone());
    }

    /// Proxmox gathers names, power states and sizes for `/cluster/resources` every ten seconds. By default the
    /// simulator's rows are current; after this call they stay as they are now, and newer VMs are `unknown`.
    pub fn freeze_statistics(&mut self) {
        self.statistics = Some(self.vms.iter().map(|(id, vm)| (*id, vm.statistics())).collect());
    }

    pub(super) fn is_before(&self, major: u32, minor: u32) -> bool {
        let mut numbers = self.version.split(['.', '-']).map(|number| number.parse::<u32>().ok());
        (numbers.next().flatten(), numbers.next().flatten()) < (Some(major), Some(minor))
    }

    pub(super) fn is_before_9(&self) -> bool {
        self.is_before(9, 0)
    }

    /// From 9.2 on, a disk that cannot be freed is a warning, and a custom CPU model is a mapping.
    pub(super) fn is_before_9_2(&self) -> bool {
        self.is_before(9, 2)
    }

    /// In seconds, and 0 for a VM that is stopped.
    pub(super) fn uptime(&self, id: u32) -> u64 {
        static FIRST_ASKED: std::sync::LazyLock<Instant> = std::sync::LazyLock::new(Instant::now);
        match self.started.get(&id) {
            _ if !self.vms.get(&id).is_some_and(|vm| vm.running) => 0,
            Some(started) => started.elapsed().as_secs(),
            None => 86400 + FIRST_ASKED.elapsed().as_secs(),
        }
    }

    pub(super) fn need_quorum(&self) -> Result<(), Error> {
        if self.quorate { Ok(()) } else { fail("cluster not ready - no quorum?") }
    }

    /// The VM, if it is on that node. One that has moved gives the same error as one that is gone.
    pub(super) fn vm_on(&mut self, node: &str, id: u32) -> Result<&mut Vm, Error> {
        match self.vms.get_mut(&id) {
            Some(vm) if vm.node == node && !vm.container => Ok(vm),
            _ => fail(format!("Configuration file 'nodes/{node}/qemu-server/{id}.conf' does not exist")),
        }
    }

    pub(super) fn storage_on(&self, node: &str, id: &str) -> Result<&Storage, Error> {
        match self.storages.get(id) {
            None => fail(format!("storage '{id}' does not exist")),
            Some(storage) if storage.disabled => fail(format!("storage '{id}' is disabled")),
            Some(storage) if !storage.is_enabled_on(node) => {
                fail(format!("storage '{id}' is not available on node '{node}'"))
            }
            Some(storage) => Ok(storage),
        }
    }

    /// The same for a call that needs its volumes.
    pub(super) fn activate(&self, node: &str, id: &str) -> Result<&Storage, Error> {
        let storage = self.storage_on(node, id)?;
        if !storage.is_active_on(node) {
            let path = storage.folder(id);
            return fail(format!(
                "unable to activate storage '{id}' - directory '{path}' does not exist or is unreachable"
            ));
        }
        Ok(storage)
    }

    pub(super) fn is_shared(&self, storage: &str) -> bool {
        self.storages.get(storage).is_some_and(|storage| storage.shared)
    }

    /// The index in `files` of a volume, as `node` sees it.
    pub(super) fn file_on(&self, node: &str, volume: &str) -> Option<usize> {
        let shared = volume.split_once(':').is_some_and(|(storage, _)| self.is_shared(storage));
        self.files.iter().position(|file| file.volume == volume && (shared || file.node == node))
    }
}

/// The members of a list as Proxmox reads them.
pub(super) fn set(list: &str) -> BTreeSet<String> {
    list.split([',', ';', ' ']).filter(|member| !member.is_empty()).map(String::from).collect()
}

pub(super) fn joined(members: &BTreeSet<String>, separator: &str) -> String {
    members.iter().map(String::as_str).collect::<Vec<_>>().join(separator)
}
