//! A plan for people.

use std::collections::{BTreeMap, BTreeSet};

use super::outcome::{Action, Change, Plan, PlannedGroup, PlannedMachine, PlannedMaintenance};
use crate::check::Report;
use crate::rules::{self, Level};
use crate::terminal::{Page, Table, Tone, brief, counted, plain};
use crate::text::listed;
use crate::usage::{gib, quorum_warning};

pub fn write(page: &mut Page, plan: &Plan, report: &Report) {
    plan.maintenances.iter().for_each(|it| maintenance(page, it));
    let mut members: Vec<Vec<&PlannedMachine>> = vec![Vec::new(); plan.groups.len()];
    plan.machines.iter().chain(&plan.deleted).for_each(|it| members[it.group_index].push(it));
    let mut clusters: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (group, members) in plan.groups.iter().zip(&members) {
        clusters.entry((&group.namespace, &group.cluster)).or_default().push((group, &members[..]));
    }
    for ((namespace, name), groups) in &clusters {
        page.section(Tone::Heading, format!("Cluster {namespace}/{name}"));
        let mut table = Table::new(&["GROUP", "CHANGE", "EACH", "NODES"]);
        groups.iter().for_each(|(it, members)| group(&mut table, it, members));
        page.table(2, &table);
        rollouts(page, groups.iter().map(|(it, _)| *it).collect());
        groups.iter().filter(|(it, _)| it.is_control_plane).for_each(|(it, members)| quorum(page, it, members));
    }
    plan.usage.write(page);
    findings(page, report);
    summary(page, plan, report);
}

fn maintenance(page: &mut Page, it: &PlannedMaintenance) {
    let nodes = if it.nodes.is_empty() { "all nodes".into() } else { listed(it.nodes.iter().map(String::as_str)) };
    page.section(Tone::Heading, format!("Maintenance {}: {} on {nodes} of {}", it.name, it.strategy, it.region));
    let mut table = Table::new(&["MACHINE", "MOVE", "FROM", "TO"]);
    for step in &it.moves {
        let (tone, word) = match step.action {
            Action::Migrate => (Tone::Plain, "migrate"),
            Action::Replace => (Tone::Warning, "replace"),
            Action::Underway => (Tone::Plain, "under way"),
            Action::Stuck => (Tone::Bad, "stuck"),
            Action::Create | Action::Stay | Action::Delete => (Tone::Plain, "stay"),
        };
        let region = step.region.as_ref().filter(|region| **region != it.region).map(|region| format!("{region}/"));
        let to = region.unwrap_or_default() + step.to.as_deref().unwrap_or_default();
        table.row([plain(format!("{}/{}", step.namespace, step.name)), tone.cell(word), plain(&step.from), plain(to)]);
        if let Some(message) = &step.message {
            table.line(4, if tone == Tone::Bad { tone } else { Tone::Dim }, brief(message));
        }
    }
    page.table(2, &table);
    if it.moves.is_empty() {
        page.line(2, Tone::Plain, "No machine is known to be there.");
    }
}

/// Its node, after its zone or region.
fn place(machine: &PlannedMachine) -> Option<String> {
    let area = machine.zone.as_ref().or(machine.region.as_ref()).map(|area| format!("{area}/"));
    Some(area.unwrap_or_default() + machine.node.as_ref()?)
}

/// `pve1 (2), pve2`
fn places<'a>(machines: impl Iterator<Item = &'a PlannedMachine>) -> String {
    let mut counts = BTreeMap::new();
    machines.filter_map(place).for_each(|place| *counts.entry(place).or_insert(0) += 1);
    let each = counts.into_iter().map(|(place, count)| if count > 1 { format!("{place}({count})") } else { place });
    each.collect::<Vec<_>>().join(", ")
}

fn group(table: &mut Table, group: &PlannedGroup, members: &[&PlannedMachine]) {
    let (before, after) = (group.replicas_before, group.replicas);
    let change = match group.change {
        Change::Create => Tone::Good.cell(format!("create {after}")),
        Change::Scale => Tone::Warning.cell(format!("scale {before} -> {after}")),
        Change::Roll if before == after => Tone::Warning.cell(format!("roll {after}")),
        Change::Roll => Tone::Warning.cell(format!("roll {before} -> {after}")),
        Change::Delete => Tone::Bad.cell(format!("delete {before}")),
        Change::None => plain(format!("keep {after}")),
    };
    let size = group.size.map(|it| format!("{} vCPU, {} GiB", it.cpus, gib(it.memory_mib))).unwrap_or_default();
    let with = |action| members.iter().copied().filter(move |it| it.action == action);
    table.row([plain(&group.name), change, plain(size), plain(places(with(Action::Stay).chain(with(Action::Create))))]);

    if group.change == Change::Roll {
        table.line(4, Tone::Plain, format!("Its machines are replaced, for a new {}.", group.rolled_by.join(" and ")));
    }
    let stays = with(Action::Stay).count();
    if 0 < stays && stays < members.len() {
        let new = places(with(Action::Create));
        let names = |action| listed(BTreeSet::from_iter(with(action).filter_map(|it| it.name.as_deref())));
        for (label, text) in [("New on:", new), ("Staying:", names(Action::Stay)), ("Going:", names(Action::Delete))] {
            if !text.is_empty() {
                table.line(4, Tone::Plain, format!("{label} {text}"));
            }
        }
    }
    let unplaced: Vec<_> = members.iter().filter_map(|it| it.message.as_ref()).collect();
    if let Some(why) = unplaced.first() {
        table.line(4, Tone::Bad, format!("No place for {} of {after}. {}", unplaced.len(), brief(why)));
    }
}

fn rollouts(page: &mut Page, groups: Vec<&PlannedGroup>) {
    let tried = groups.iter().filter_map(|group| Some((group.name.as_str(), group.rollout.as_ref()?)));
    let (roomy, tight): (Vec<_>, Vec<_>) = tried.partition(|(_, it)| it.room == it.surge);
    if !roomy.is_empty() {
        let whose = if roomy.len() == groups.len() { "any group".into() } else { listed(roomy.iter().map(|it| it.0)) };
        page.line(2, Tone::Good, format!("Rollout: there is room to roll {whose}."));
    }
    let mut alike: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (name, it) in tight {
        let room = match it.room {
            0 => "no extra machine".into(),
            room => format!("only {room} of {} extra machines", it.surge),
        };
        alike.entry((room, it.message.as_deref().unwrap_or_default())).or_default().push(name);
    }
    for ((room, why), names) in alike {
        page.line(2, Tone::Warning, format!("Rollout: {room} would fit for {}. {}", listed(names), brief(why)));
    }
}

fn quorum(page: &mut Page, group: &PlannedGroup, members: &[&PlannedMachine]) {
    match &group.quorum_lost_with {
        Some(node) => page.line(2, Tone::Warning, quorum_warning(node)),
        None if members.iter().all(|it| it.action == Action::Delete || it.node.is_none()) => {}
        None => page.line(2, Tone::Good, "Quorum: the control plane outlives the loss of any one node."),
    }
}

fn findings(page: &mut Page, report: &Report) {
    for finding in &report.findings {
        let (tone, at) = (if finding.level == Level::Deny { Tone::Bad } else { Tone::Warning }, &finding.location);
        page.section(tone, format!("{}[{}]: {}", finding.severity(), finding.rule, finding.message));
        page.line(2, Tone::Plain, format!("at {}:{}:{} {}", at.file, at.line, at.column, finding.subject()));
        if !finding.hint.is_empty() {
            page.line(2, Tone::Plain, format!("help: {}", finding.hint));
        }
    }
}

fn summary(page: &mut Page, plan: &Plan, report: &Report) {
    let placed = |action| plan.machines.iter().filter(|it| it.action == action && it.node.is_some()).count();
    let moves = plan.maintenances.iter().flat_map(|it| &it.moves).filter(|it| it.to.is_some()).count();
    let counts = [
        (placed(Action::Create), "to create"),
        (plan.deleted.len(), "to delete"),
        (moves, "to move"),
        (placed(Action::Stay).saturating_sub(moves), "to stay"),
        (plan.without_place(), "with no place"),
    ];
    let mut counts = counts.into_iter().filter(|(count, _)| *count > 0);
    let (count, what) = counts.next().unwrap_or((0, "to create"));
    let mut parts = vec![format!("{} {what}", counted(count, "machine"))];
    parts.extend(counts.map(|(count, what)| format!("{count} {what}")));
    page.section(
        if plan.without_place() > 0 { Tone::Bad } else { Tone::Heading },
        format!("Plan: {}.", parts.join(", ")),
    );
    page.line(0, Tone::Plain, report.summary());
    for note in plan.notes.iter().chain(&report.passed_over.notes) {
        page.line(0, Tone::Plain, format!("note: {note}"));
    }
    if let Some(finding) = report.findings.iter().find(|finding| rules::find(finding.rule).is_some()) {
        page.line(0, Tone::Plain, format!("For more about a rule, run `proxgate explain {}`.", finding.rule));
    }
}
