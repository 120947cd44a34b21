//! Lists that an inventory can do without.

use crate::proxmox::call::Call;
use crate::proxmox::wire::Row;
use crate::proxmox::{Client, Error};

pub fn is_refusal(error: &Error) -> bool {
    matches!(error, Error::Forbidden(_) | Error::Refused(_) | Error::DoesNotExist(_))
}

/// `None` if Proxmox refuses it.
pub async fn optional(client: &Client, call: Call) -> Result<Option<Vec<Row>>, Error> {
    match client.ask(call).await {
        Err(error) if is_refusal(&error) => Ok(None),
        answer => answer.map(Some),
    }
}
