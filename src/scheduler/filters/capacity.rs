//! The node has the CPUs and the memory: at all, and right now.

use std::fmt;

use super::Filter;
use crate::api::MachineSpec;
use crate::facts::inventory::Node;
use crate::scheduler::size::sockets_and_cores;
use crate::scheduler::{Candidate, Cause, Field, Permanence, Request, Unfit};

/// No VM runs with this many times its node's memory, whatever the adjustment.
const MAX_OVERCOMMIT: u64 = 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CapacityUnfit {
    TooManyCpus {
        sockets: u64,
        cores: u64,
        cpus: u32,
        is_waivable: bool,
    },
    TooMuchMemory {
        mib: u64,
        allocatable: u64,
        free: u64,
        permanence: Permanence,
        is_waivable: bool,
    },
    MemoryShort {
        mib: u64,
        allocatable: u64,
        free: u64,
        permanence: Permanence,
    },
    /// This and the next are by the cluster's `cpuAdjustment`.
    CpusBeyondAdjustment {
        vcpus: u64,
        allocatable: u64,
    },
    CpusShort {
        vcpus: u64,
        free: u64,
    },
}

impl CapacityUnfit {
    /// Whether it holds whatever share of the node's memory guests may be given.
    pub fn is_beyond_adjustment(&self) -> bool {
        match *self {
            Self::TooManyCpus { .. } => true,
            Self::TooMuchMemory { mib, allocatable, .. } => is_beyond_adjustment(mib, allocatable),
            Self::MemoryShort { .. } | Self::CpusBeyondAdjustment { .. } | Self::CpusShort { .. } => false,
        }
    }
}

fn is_beyond_adjustment(mib: u64, allocatable: u64) -> bool {
    mib > allocatable.saturating_mul(MAX_OVERCOMMIT)
}

pub(super) struct CapacityFilter;

impl Filter for CapacityFilter {
    fn check_node<'a>(&self, request: &Request<'a>, at: &Candidate<'a>, node: &'a Node, unfit: &mut Vec<Unfit<'a>>) {
        let (sockets, cores) = match request.is_clone() {
            true => sockets_and_cores(request.spec(), at.hardware),
            false => (1, Some(at.size.cpus)),
        };
        let cores = cores.unwrap_or(1);
        if let Some(cpus) = node.cpus.filter(|&cpus| sockets * cores > cpus.into()) {
            let is_waivable = request.is_clone();
            unfit.push(Unfit::Capacity(CapacityUnfit::TooManyCpus { sockets, cores, cpus, is_waivable }));
        } else if let Some(allocatable) = request.target.allocatable_cpus(node) {
            let (vcpus, free) = (sockets * cores, at.free_cpus(allocatable));
            if vcpus > allocatable {
                unfit.push(Unfit::Capacity(CapacityUnfit::CpusBeyondAdjustment { vcpus, allocatable }));
            } else if vcpus > free {
                unfit.push(Unfit::Capacity(CapacityUnfit::CpusShort { vcpus, free }));
            }
        }
        unfit.extend(memory(request, at, node).map(Unfit::Capacity));
    }

    /// A node that is large enough is waited for, even if it is full or offline, unless it can never take the VM.
    fn compare_nodes(&self, request: &Request, candidates: &mut [Candidate]) {
        let is_too_small = |unfit: &Unfit| {
            matches!(unfit, Unfit::Capacity(CapacityUnfit::TooManyCpus { .. } | CapacityUnfit::TooMuchMemory { .. }))
        };
        if candidates
            .iter()
            .all(|it| it.node.is_none() || it.unfit.iter().any(|it| is_too_small(it) || request.is_final(it)))
        {
            return;
        }
        for unfit in candidates.iter_mut().flat_map(|it| &mut it.unfit) {
            if let Unfit::Capacity(
                CapacityUnfit::TooManyCpus { is_waivable, .. } | CapacityUnfit::TooMuchMemory { is_waivable, .. },
            ) = unfit
            {
                *is_waivable = false;
            }
        }
    }
}

fn memory(request: &Request, at: &Candidate, node: &Node) -> Option<CapacityUnfit> {
    let (target, mib) = (request.target, at.size.memory_mib);
    let adjustment = target.memory_adjustment();
    let reserved = if adjustment == 0 { 0 } else { at.load.reserved.memory_mib };
    let (allocatable, free) = (node.allocatable_mib(adjustment)?, node.free_mib(adjustment)?.saturating_sub(reserved));
    if mib > allocatable {
        // Without the cluster, its adjustment is not known.
        let is_certain = target.cluster.is_some() || is_beyond_adjustment(mib, allocatable);
        let permanence = Permanence::permanent_or(is_certain, Permanence::Passing);
        return Some(CapacityUnfit::TooMuchMemory {
            mib,
            allocatable,
            free,
            permanence,
            is_waivable: request.is_clone(),
        });
    }
    let permanence =
        if request.is_clone() && target.may_overcommit() { Permanence::Unknown } else { Permanence::Passing };
    (mib > free).then_some(CapacityUnfit::MemoryShort { mib, allocatable, free, permanence })
}

impl Cause for CapacityUnfit {
    fn field(&self, spec: &MachineSpec) -> Field {
        match self {
            Self::TooManyCpus { .. } if spec.num_cores.is_none() && spec.num_sockets.is_some() => Field::NumSockets,
            Self::TooManyCpus { .. } | Self::CpusBeyondAdjustment { .. } | Self::CpusShort { .. } => Field::NumCores,
            Self::TooMuchMemory { .. } | Self::MemoryShort { .. } => Field::MemoryMib,
        }
    }

    fn permanence(&self) -> Permanence {
        match *self {
            Self::TooManyCpus { .. } | Self::CpusBeyondAdjustment { .. } => Permanence::Permanent,
            Self::CpusShort { .. } => Permanence::Passing,
            Self::TooMuchMemory { permanence, .. } | Self::MemoryShort { permanence, .. } => permanence,
        }
    }

    /// Silencing a warning must not overcommit a hypervisor. `memoryAdjustment` is there for that. So a node's size is
    /// waived only for a new VM that no node is large enough for.
    fn is_waivable(&self) -> bool {
        match *self {
            Self::TooManyCpus { is_waivable, .. } | Self::TooMuchMemory { is_waivable, .. } => is_waivable,
            Self::MemoryShort { .. } | Self::CpusBeyondAdjustment { .. } | Self::CpusShort { .. } => false,
        }
    }
}

impl fmt::Display for CapacityUnfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TooManyCpus { sockets, cores, cpus, .. } => {
                write!(f, "has {cpus} CPUs, and the VM needs {}", sockets * cores)
            }
            Self::CpusShort { vcpus, free } | Self::CpusBeyondAdjustment { vcpus, allocatable: free } => {
                write!(f, "has {free} vCPUs left to give, and the VM needs {vcpus}")
            }
            Self::TooMuchMemory { mib, free, .. } | Self::MemoryShort { mib, free, .. } => {
                write!(f, "has {free} MiB of memory left to give, and the VM needs {mib}")
            }
        }
    }
}
