//! The resource pool exists.

use std::fmt;

use super::{Filter, ZoneFacts};
use crate::api::{MachineSpec, given};
use crate::scheduler::{Cause, Field, Permanence, Request, Unfit};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PoolUnfit<'a> {
    pub absent: &'a str,
}

pub(super) struct PoolFilter;

impl Filter for PoolFilter {
    fn check_zone<'a>(&self, request: &Request<'a>, _: &ZoneFacts<'_, 'a>, unfit: &mut Vec<Unfit<'a>>) {
        let pool = given(&request.spec().pool).filter(|_| request.is_clone());
        let absent = pool.filter(|pool| request.inventory.pool(pool, request.on_doubt).is_absent());
        unfit.extend(absent.map(|absent| Unfit::Pool(PoolUnfit { absent })));
    }
}

impl Cause for PoolUnfit<'_> {
    fn field(&self, _: &MachineSpec) -> Field {
        Field::Pool
    }

    fn permanence(&self) -> Permanence {
        Permanence::Permanent
    }
}

impl fmt::Display for PoolUnfit<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Proxmox has no resource pool {}. Create it, or remove pool.", self.absent.escape_debug())
    }
}
