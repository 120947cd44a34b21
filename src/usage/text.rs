//! The figures as bars.

use super::figures::{Amount, ProxmoxState};
use super::{ProxmoxId, Usage};
use crate::api::Key;
use crate::terminal::{Cell, Page, Table, Tone, plain};

const LONG_BAR: u64 = 20;
const SHORT_BAR: u64 = 10;
/// In percent.
const NEARLY_FULL: u128 = 90;
/// The size of an IPv6 pool would fill the line.
const VAST: u64 = 1_000_000_000;

impl Usage {
    pub fn write(&self, page: &mut Page) {
        for (id, proxmox) in self.proxmoxes.iter().enumerate() {
            self.write_proxmox(page, id, proxmox);
        }
        if self.pools.is_empty() {
            return;
        }
        let mut table = Table::new(&["POOL", "IN USE", "", ""]);
        for pool in &self.pools {
            let (name, amount) = (Key::new(&pool.namespace, &pool.name).to_string(), pool.addresses);
            let number = |count: u64| if count > VAST { "over a billion".into() } else { count.to_string() };
            table.row([plain(name), amount.bar(LONG_BAR, true), amount.figures(&number, ""), amount.left(&number)]);
        }
        page.section(Tone::Heading, "Addresses");
        page.table(2, &table);
    }

    fn write_proxmox(&self, page: &mut Page, id: ProxmoxId, proxmox: &ProxmoxState) {
        let kind = if proxmox.region.is_some() { "Region" } else { "Proxmox" };
        page.section(Tone::Heading, format!("{kind} {}", proxmox.name));
        if let Some(why) = &proxmox.error {
            return page.line(2, Tone::Warning, format!("Its nodes and storages are not shown: {why}"));
        }
        if proxmox.quorate == Some(false) {
            page.line(2, Tone::Bad, "It has no quorum, so no VM can be made, started or moved.");
        }
        let number = |count: u64| count.to_string();
        let mut nodes = Table::new(&["NODE", "MEMORY", "", "", "VCPUS", ""]);
        for node in self.nodes.iter().filter(|it| it.id == id) {
            let (memory, cpus) = (node.memory_mib, node.cpus);
            nodes.row([
                plain(&node.node),
                memory.bar(LONG_BAR, true),
                memory.figures(&gib, " GiB"),
                memory.left(&gib),
                // More vCPUs than CPUs are usual.
                cpus.bar(SHORT_BAR, false),
                cpus.figures(&number, ""),
            ]);
            if let Some(why) = &node.closed {
                nodes.line(4, Tone::Warning, format!("{} {why}.", node.node));
            }
        }
        page.table(2, &nodes);
        if !proxmox.sees_all_guests {
            page.line(2, Tone::Warning, "The token does not see every VM, so the nodes may be fuller.");
        }

        let mut storages = Table::new(&["STORAGE", "SPACE", "", ""]);
        for storage in self.storages.iter().filter(|it| it.id == id) {
            let (name, space) = (&storage.storage, storage.space_gib);
            // A plan leaves out the local storages that it does not touch.
            if storage.node.is_none() || space.after != Some(space.used) {
                let name = storage.node.as_ref().map_or(name.clone(), |node| format!("{name} on {node}"));
                storages.row([
                    plain(name),
                    space.bar(LONG_BAR, true),
                    space.figures(&number, " GiB"),
                    space.left(&number),
                ]);
            }
        }
        page.table(2, &storages);
    }
}

impl Amount {
    /// `#` is in use, `+` comes, `-` goes and `.` is free.
    fn bar(self, width: u64, runs_out: bool) -> Cell {
        let Some(total) = self.total.filter(|total| *total > 0) else { return plain("") };
        let after = self.after.unwrap_or(self.used);
        let marks = |amount: u64| (u128::from(amount.min(total)) * u128::from(width)).div_ceil(total.into()) as usize;
        let (low, high) = (self.used.min(after), self.used.max(after));
        // The least change shows, and so does the least that stays.
        let changed = (marks(high) - marks(low)).max(usize::from(low != high));
        let kept = (marks(high) - changed).max(usize::from(low > 0));
        let sign = if after > self.used { "+" } else { "-" };
        let filled = "#".repeat(kept) + &sign.repeat(changed);
        let tone = match runs_out {
            true if after > total => Tone::Bad,
            true if u128::from(after) * 100 >= u128::from(total) * NEARLY_FULL => Tone::Warning,
            _ => Tone::Plain,
        };
        tone.cell(format!("[{filled:.<0$}]", width as usize))
    }

    fn figures(self, number: &dyn Fn(u64) -> String, unit: &str) -> Cell {
        let after = self.after.filter(|after| *after != self.used).map(|after| format!(" -> {}", number(after)));
        let total = self.total.map(|total| format!(" of {}", number(total)));
        plain(format!("{}{}{}{unit}", number(self.used), after.unwrap_or_default(), total.unwrap_or_default()))
    }

    fn left(self, number: &dyn Fn(u64) -> String) -> Cell {
        let used = self.after.unwrap_or(self.used);
        match self.total {
            Some(total) if used > total => Tone::Bad.cell(format!("{} over", number(used - total))),
            Some(total) if total <= VAST => plain(format!("{} left", number(total - used))),
            _ => plain(""),
        }
    }
}

pub fn quorum_warning(node: &str) -> String {
    format!("Quorum: the control plane would not outlive the loss of {node}.")
}

/// MiB as GiB, with at most one decimal.
pub fn gib(mib: u64) -> String {
    let text = format!("{:.1}", mib as f64 / 1024.0);
    text.strip_suffix(".0").unwrap_or(&text).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bar_shows_every_change_and_never_overflows() {
        let drawn = |used, after, total| {
            let (mut page, mut table) = (Page::new(false), Table::new(&[""]));
            table.row([Amount { used, after, total: Some(total) }.bar(4, true)]);
            page.table(0, &table);
            page.finish().trim().to_owned()
        };
        assert_eq!(drawn(0, None, 100), "[....]");
        assert_eq!(drawn(25, Some(75), 100), "[#++.]");
        assert_eq!(drawn(50, Some(0), 100), "[--..]");
        assert_eq!(drawn(1, Some(2), u64::MAX), "[#+..]");
        assert_eq!(drawn(200, Some(u64::MAX), 100), "[###+]");
        assert_eq!(drawn(1, None, 0), "");
    }
}
