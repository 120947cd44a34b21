//! Writing a VM's configuration, in a datacenter that may restrict tags.

use crate::api::{Kind, Reason};
use crate::proxmox::{Changes, Client, OwnedVm};
use crate::reconcile::Context;
use crate::reconcile::machine::decide::hardware::ADDRESS_TAG;
use crate::reconcile::machine::outcome::{NotReady, StepError};
use crate::reconcile::machine::state::PassState;

/// Tells whether the changes were made. If not, the next turn leaves out the address tag, which is only a convenience.
pub async fn apply(
    context: &Context,
    state: &mut PassState<'_>,
    client: &Client,
    vm: &OwnedVm,
    changes: Changes,
) -> Result<bool, StepError> {
    match vm.configure(client, changes).await {
        Ok(()) => Ok(true),
        Err(error) if error.refuses_tag(ADDRESS_TAG) && state.retry.may_tag_address => {
            state.retry.may_tag_address = false;
            let message = "The datacenter's user-tag-access allows no new tag, so none shows the VM's address.";
            let meta = &state.scope.machine.metadata;
            context.event(Kind::ProxmoxMachine, meta, false, Reason::AddressTagRefused, message).await;
            Ok(false)
        }
        Err(error) if error.refuses_tag("") => {
            let message = format!(
                "The datacenter's user-tag-access refuses a tag: {error}. Add it to user-allow-list there, or take \
                 it out of spec.tags."
            );
            Err(NotReady::failed(Reason::ConfigurationFailed, message).into())
        }
        Err(error) => Err(error.into()),
    }
}
