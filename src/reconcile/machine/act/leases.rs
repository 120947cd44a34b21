//! Asking a running guest which addresses DHCP has given it.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use k8s_openapi::jiff::Timestamp;

use crate::api::{Kind, READY, Reason, given, seconds};
use crate::backoff::jittered;
use crate::definition::{Definition, Objects};
use crate::facts::Store;
use crate::proxmox::{Error, GuestAddress, Vm};
use crate::reconcile::machine::decide::{addresses, dhcp};
use crate::reconcile::machine::scope::MachineScope;
use crate::reconcile::machine::state::{AgentState, LeaseCheck, PassState, SharedState};

/// Between two calls for a guest that has all its addresses, or has long been without.
const SETTLED: Duration = Duration::from_secs(300);
const SOONEST: Duration = Duration::from_secs(2);
/// How long the call may wait for its turn at the node.
const PATIENCE: Duration = Duration::from_secs(4);

/// Brings `status.network` up to date, if that is due. Nothing here holds the machine back, so it may have no agent.
pub async fn refresh(shared: &SharedState, state: &mut PassState<'_>) {
    if state.status.network.is_empty() {
        return;
    }
    let (scope, now) = (state.scope.clone(), Instant::now());
    let held = addresses::held(&shared.context.kube.store.read(), &scope);
    let in_use = dhcp::in_use(&scope, &held, &state.status.network);
    state.is_settled = false;
    // After a restart, what the status shows will do for a while.
    let first = if dhcp::is_complete(&in_use, &state.status.network) { now + jittered(SETTLED, 0.2) } else { now };
    let ready_since =
        state.status.conditions.get(READY).filter(|it| it.holds()).and_then(|it| seconds(&it.last_transition_time));
    let waited = ready_since.map_or(0, |since| Timestamp::now().as_second().saturating_sub(since));
    let began = now.checked_sub(Duration::from_secs(waited.clamp(0, 600) as u64)).unwrap_or(now);
    let mut check = *state.retry.leases.get_or_insert(LeaseCheck { began, due: first, is_reported: false });
    if check.due > now {
        return;
    }
    match ask(shared, state).await {
        Some(Ok(mut reported)) => {
            // Then an IPv4 address without a subnet may be the one that the name stands for.
            if scope.endpoints().any(|it| it.address().is_none()) {
                reported.retain(|it| it.prefix != Some(32) || it.address.is_ipv6());
            }
            let endpoints = scope.endpoints().filter_map(|it| it.address());
            let mut known: Vec<_> = held.iter().map(|it| it.address).chain(endpoints).collect();
            known.extend(announced(&shared.context.kube.store.read(), &scope));
            dhcp::update(&mut state.status.network, &in_use, &reported, &known);
        }
        Some(Err(error @ Error::Forbidden(_))) if !std::mem::replace(&mut check.is_reported, true) => {
            let message = format!("The guest cannot be asked for its DHCP addresses: {error}.");
            shared
                .context
                .event(Kind::ProxmoxMachine, &scope.machine.metadata, true, Reason::GuestCheckFailed, &message)
                .await;
        }
        _ => {}
    }
    let pause = if dhcp::is_complete(&in_use, &state.status.network) { SETTLED } else { check.began.elapsed() / 2 };
    check.due = Instant::now() + jittered(pause.clamp(SOONEST, SETTLED), 0.1);
    state.retry.leases = Some(check);
}

/// The virtual addresses that the cluster's control plane announces.
fn announced(store: &Store, scope: &MachineScope) -> Vec<IpAddr> {
    let definition =
        scope.machine.metadata.cluster_key().and_then(|key| Definition::resolve(key, Objects::stored(store)));
    let config = definition.as_ref().and_then(|it| it.control_plane_group()?.config);
    config.into_iter().flat_map(|it| &it.vips).filter_map(|vip| vip.address).collect()
}

/// None if it did not come to a call. The reply is matched by MAC, so another VM at the VMID would tell us nothing.
async fn ask(shared: &SharedState, state: &mut PassState<'_>) -> Option<Result<Vec<GuestAddress>, Error>> {
    let vm = Vm { node: given(&state.status.proxmox_node)?, id: state.scope.vmid()? };
    let (connection, check) = (shared.connector().connect(&state.scope).await.ok()?, &mut state.retry.guest);
    let rank = *check.rank.get_or_insert(check.agent.rank(Instant::now()));
    let _permit = tokio::time::timeout(PATIENCE, shared.agents.acquire(connection.url(), vm.node, rank)).await.ok()?;
    let reply = connection.client().guest_addresses(vm).await;
    check.rank = None;
    check.agent = if reply.is_ok() { AgentState::Answers } else { check.agent.after_silence() };
    Some(reply)
}
