//! What a guest's agent says of its network. The guest chooses every byte of it.

use std::net::IpAddr;

use serde_json::Value;

use super::call::Call;
use super::{Client, Error, Vm};

/// A Node with many pods has an interface for each, but no NIC has this many addresses.
const MAX_ADDRESSES_PER_INTERFACE: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GuestAddress {
    /// Of its interface, as the guest wrote it.
    pub mac: String,
    pub address: IpAddr,
    pub prefix: Option<u8>,
}

impl Client {
    /// [`Error::Refused`] if the agent does not answer, or answers with an error.
    pub async fn guest_addresses(&self, vm: Vm<'_>) -> Result<Vec<GuestAddress>, Error> {
        let path = ["nodes", vm.node, "qemu", &vm.id.to_string(), "agent", "network-get-interfaces"];
        let reply = self.ask(Call::get("agent", &path)).await?;
        read_interfaces(&reply).ok_or_else(|| Error::Refused("the guest agent lists no interfaces".into()))
    }
}

/// Whatever is malformed is left out. None for the agent's own error, which Proxmox passes on as a success.
pub fn read_interfaces(reply: &Value) -> Option<Vec<GuestAddress>> {
    let of_interface = |interface: &Value| {
        let mac = interface["hardware-address"].as_str().filter(|mac| mac.len() == 17)?;
        let read = |entry: &Value| {
            let prefix = entry["prefix"].as_u64().and_then(|it| it.try_into().ok());
            Some(GuestAddress { mac: mac.into(), address: entry["ip-address"].as_str()?.parse().ok()?, prefix })
        };
        let entries = interface["ip-addresses"].as_array()?.iter().take(MAX_ADDRESSES_PER_INTERFACE);
        Some(entries.filter_map(read).collect::<Vec<_>>())
    };
    Some(reply["result"].as_array()?.iter().filter_map(of_interface).flatten().collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_is_an_address_is_read() {
        let entries = json!([{"ip-address": "10.0.0.7\nx"}, 7, {"ip-address": "10.0.0.7", "prefix": 999}]);
        let reply = json!({"result": [null, {"ip-addresses": entries}, {"hardware-address": "bc:24:11:00:00:01", "ip-addresses": entries}]});
        let only = GuestAddress { mac: "bc:24:11:00:00:01".into(), address: [10, 0, 0, 7].into(), prefix: None };
        assert_eq!(read_interfaces(&reply), Some(vec![only]));
        assert_eq!(read_interfaces(&json!({"result": {"error": {"class": "GenericError"}}})), None);
    }
}
