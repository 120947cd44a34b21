//! Devices that a template passes through from its host.

use super::template::CLONE_IMPOSSIBLE;
use super::{Faults, Place};
use crate::rules::Rule;
use crate::scheduler::{DeviceUnfit, Unfit};

pub(super) fn rule_of(cause: &DeviceUnfit) -> Option<&'static Rule> {
    match cause {
        DeviceUnfit::Raw { .. } => Some(&CLONE_IMPOSSIBLE),
        DeviceUnfit::Attached { .. } | DeviceUnfit::Barred => None,
    }
}

pub(super) fn examine(place: &Place, faults: &mut Faults) {
    for group in place.unfit(|unfit| if let Unfit::Device(cause) = unfit { Some(cause) } else { None }) {
        let DeviceUnfit::Raw { template, slot, .. } = group.cause() else { continue };
        let message = format!("template {template} has the raw device {slot}, which no API token may clone");
        let hint = format!("remove {slot} from the template, or attach the device through a resource mapping");
        faults.note_unfit(place, &CLONE_IMPOSSIBLE, &group, format_args!("{template} {slot}"), message).hint(hint);
    }
}
