//! The status for people.

use super::gather::{ClusterStatus, GroupStatus, Problem, Status};
use super::machine::{MachineStatus, State};
use crate::terminal::{Page, Table, Tone, brief, counted, plain};
use crate::text::listed;
use crate::usage::quorum_warning;

pub fn write(page: &mut Page, status: &Status) {
    status.clusters.iter().for_each(|it| cluster(page, it));
    status.usage.write(page);
    if !status.problems.is_empty() {
        page.section(Tone::Heading, "Other objects");
        status.problems.iter().for_each(|it| problem(page, it));
    }
    let machines = || status.clusters.iter().flat_map(|it| &it.groups).flat_map(|it| &it.machines);
    let count = |state| machines().filter(|it| it.state == state).count();
    let clusters = counted(status.clusters.iter().filter(|it| !it.name.is_empty()).count(), "cluster");
    let [ready, waiting, stuck] = [State::Ready, State::Waiting, State::Stuck].map(count);
    page.section(
        if stuck > 0 { Tone::Bad } else { Tone::Heading },
        format!(
            "{} in {clusters}: {ready} ready, {waiting} waiting, {stuck} stuck.",
            counted(machines().count(), "machine")
        ),
    );
    if stuck > 0 && status.clusters.len() > 1 {
        let has_stuck =
            |it: &&ClusterStatus| it.groups.iter().flat_map(|it| &it.machines).any(|it| it.state == State::Stuck);
        let names = status.clusters.iter().filter(has_stuck).map(|it| format!("{}/{}", it.namespace, it.name));
        let names: Vec<_> = names.collect();
        page.line(0, Tone::Bad, format!("Stuck in {}.", listed(names.iter().map(String::as_str))));
    }
    if status.usage.proxmoxes.iter().any(|it| it.error.is_some()) && machines().next().is_some() {
        page.line(0, Tone::Plain, "note: Where Proxmox is not shown, the machines are as proxgate last reported them.");
    }
    status.notes.iter().for_each(|note| page.line(0, Tone::Plain, format!("note: {note}")));
}

fn problem(page: &mut Page, it: &Problem) {
    let mut lines = it.message.lines();
    page.line(
        2,
        Tone::Warning,
        format!("{} {}, {}: {}", it.kind, it.name, it.reason, lines.next().unwrap_or_default()),
    );
    lines.for_each(|line| page.line(4, Tone::Warning, line));
}

fn cluster(page: &mut Page, cluster: &ClusterStatus) {
    let mut title = match cluster.name.is_empty() {
        true => format!("Machines of no cluster in {}", cluster.namespace),
        false => format!("Cluster {}/{}", cluster.namespace, cluster.name),
    };
    title.extend(cluster.endpoint.as_ref().map(|endpoint| format!(", at {endpoint}")));
    title.extend((cluster.ready == Some(false)).then_some(": its infrastructure is not ready"));
    page.section(Tone::Heading, title);
    cluster.problems.iter().for_each(|it| problem(page, it));
    let mut table = Table::new(&["MACHINE", "REGION", "ZONE", "NODE", "VMID", "ADDRESS", "STATE"]);
    cluster.groups.iter().for_each(|it| group(&mut table, it));
    page.table(4, &table);
    if let Some(node) = &cluster.quorum_lost_with {
        page.line(2, Tone::Warning, quorum_warning(node));
    }
}

fn group(table: &mut Table, group: &GroupStatus) {
    let ready = group.machines.iter().filter(|it| it.state == State::Ready).count();
    let wanted = group.replicas.and_then(|it| usize::try_from(it).ok()).unwrap_or(group.machines.len());
    let name = group.name.as_deref().unwrap_or(if group.is_control_plane { "Control plane" } else { "In no group" });
    let missing = match wanted.saturating_sub(group.machines.len()) {
        0 => String::new(),
        count => format!(", {count} not yet created by Cluster API"),
    };
    let tone = if ready < wanted { Tone::Warning } else { Tone::Plain };
    table.line(2, tone, format!("{name}: {ready} of {wanted} ready{missing}"));

    let mut machines: Vec<_> = group.machines.iter().collect();
    machines.sort_by_key(|it| (it.state, &it.reason, &it.message));
    for alike in machines.chunk_by(|a, b| (a.state, &a.reason, &a.message) == (b.state, &b.reason, &b.message)) {
        alike.iter().for_each(|it| row(table, it));
        let (first, whose) =
            (alike[0], if alike.len() > 1 { format!("These {}: ", alike.len()) } else { String::new() });
        if !first.message.is_empty() {
            table.line(
                6,
                if first.state == State::Stuck { Tone::Bad } else { Tone::Dim },
                whose + &brief(&first.message),
            );
        }
        if let Some(remedy) = first.remedy {
            table.line(6, Tone::Plain, format!("help: {remedy}"));
        }
    }
}

fn row(table: &mut Table, it: &MachineStatus) {
    let reason = if it.reason.is_empty() { "Pending" } else { &it.reason };
    let with_age = it.seconds.map_or(reason.to_owned(), |seconds| format!("{reason} ({})", age(seconds)));
    let state = match it.state {
        State::Ready => Tone::Good.cell("Ready"),
        State::Waiting => Tone::Warning.cell(with_age),
        State::Stuck => Tone::Bad.cell(with_age),
    };
    let optional = |text: &Option<String>| plain(text.as_deref().unwrap_or_default());
    table.row([
        plain(&it.name),
        optional(&it.region),
        optional(&it.zone),
        optional(&it.node),
        optional(&it.vmid.map(|vmid| vmid.to_string())),
        optional(&it.addresses.first().cloned()),
        state,
    ]);
}

/// As kubectl gives it, in one unit.
fn age(seconds: i64) -> String {
    let unit = [(86_400, 'd'), (3_600, 'h'), (60, 'm')].into_iter().find(|(length, _)| seconds >= 2 * length);
    let (length, letter) = unit.unwrap_or((1, 's'));
    format!("{}{letter}", seconds / length)
}
