//! Proxmox has the CPU type.

use std::fmt;

use super::{Filter, ZoneFacts};
use crate::api::{MachineSpec, given};
use crate::scheduler::{Cause, Field, Permanence, Request, Unfit};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CpuTypeUnfit<'a> {
    pub absent: &'a str,
}

pub(super) struct CpuTypeFilter;

impl Filter for CpuTypeFilter {
    fn check_zone<'a>(&self, request: &Request<'a>, _: &ZoneFacts<'_, 'a>, unfit: &mut Vec<Unfit<'a>>) {
        let name = given(&request.spec().cpu_type).filter(|_| request.is_clone());
        let absent = name.filter(|name| request.inventory.cpu_type(name, request.on_doubt).is_absent());
        unfit.extend(absent.map(|absent| Unfit::CpuType(CpuTypeUnfit { absent })));
    }
}

impl Cause for CpuTypeUnfit<'_> {
    fn field(&self, _: &MachineSpec) -> Field {
        Field::CpuType
    }

    fn permanence(&self) -> Permanence {
        Permanence::Permanent
    }
}

impl fmt::Display for CpuTypeUnfit<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Proxmox has no CPU type {}. Correct cpuType.", self.absent.escape_debug())
    }
}
