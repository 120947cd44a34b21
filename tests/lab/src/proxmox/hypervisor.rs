//! The way to put real guests behind the simulator's VMs.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::agent::SILENT;
use super::request::{Answer, fail};
use super::vm::Vm;
use crate::json::text;

pub trait Hypervisor: Send + Sync {
    /// Starts, changes and stops guests to match the VMs. The simulator is locked meanwhile, and calls this often.
    fn follow(&self, vms: &BTreeMap<u32, Vm>);

    /// Sends a command to a VM's guest agent, and gives its reply unless that takes too long. It may block.
    fn ask_agent(&self, id: u32, command: &Value) -> Option<Value>;
}

/// What an agent call answers in place of a result if there is a hypervisor, for [`relay`] to carry out.
pub(super) fn for_agent(id: u32, command: &str, arguments: Value) -> Answer {
    Ok(json!({"agent of": id, "command": {"execute": command, "arguments": arguments}}))
}

/// Asks the real agent, with the simulator unlocked, and words its reply as Proxmox does. Other answers pass.
pub(super) async fn relay(hypervisor: Option<Arc<dyn Hypervisor>>, answer: Value) -> Answer {
    let (Some(hypervisor), Some(id)) = (hypervisor, answer["agent of"].as_u64()) else { return Ok(answer) };
    let is_ping = answer["command"]["execute"] == "guest-ping";
    let is_passed_on = answer["command"]["execute"] == "guest-network-get-interfaces";
    let reply = tokio::task::spawn_blocking(move || hypervisor.ask_agent(id as u32, &answer["command"])).await;
    let Some(reply) = reply.expect("the hypervisor has panicked") else { return fail(SILENT) };
    if is_passed_on {
        return Ok(json!({"result": reply.get("return").unwrap_or(&reply)}));
    }
    let Some(result) = reply["return"].as_object() else {
        return fail(format!("Agent error: {}", text(&reply["error"]["desc"])));
    };
    let decoded = result.iter().map(|(key, value)| match value {
        Value::Bool(flag) => (key, json!(u8::from(*flag))),
        Value::String(data) if key.ends_with("-data") => {
            (key, json!(String::from_utf8_lossy(&BASE64_STANDARD.decode(data).expect("the agent's base64"))))
        }
        _ => (key, value.clone()),
    });
    Ok(if is_ping { json!({"result": result}) } else { decoded.collect() })
}
