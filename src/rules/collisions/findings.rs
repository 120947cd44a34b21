//! What the two rules share in choosing and wording their findings.

use crate::api::names;
use crate::net::AddressSet;
use crate::rules::{Reporter, Rule};

/// How many denials, and how many warnings, are reported about one neighbour.
pub const MAX_OVERLAPS: usize = 8;
/// How many overlapping pairs of pools are searched for those. Cluster API takes 100 failure domains.
pub const MAX_PAIRS: usize = 1024;

/// How two clusters with common addresses stand to each other.
#[derive(Clone, Copy, PartialEq)]
pub enum Proximity {
    SameProxmox,
    OtherVlan,
    /// No machine draws from one of the pools.
    Idle,
    MaybeElsewhere,
}

/// The end of a message about another cluster.
pub fn whose(proximity: Proximity) -> &'static str {
    match proximity {
        Proximity::SameProxmox => "another cluster on the same Proxmox",
        Proximity::OtherVlan => "a cluster on another VLAN, which is fine only if nothing routes between the two",
        Proximity::Idle => "another cluster, which is fine only while no machine draws from the unused range",
        Proximity::MaybeElsewhere => {
            "a cluster that may be on another Proxmox, which is fine only if their networks are separate"
        }
    }
}

pub fn waiver_advice(rule: &Rule) -> String {
    format!("; or, if the networks are separate, add the annotation {}: {}", names::WAIVE, rule.name)
}

/// Ends the hint of each of the rule's denials with the ways out, of which the waiver is the last.
pub fn name_waiver(report: &mut Reporter, other_way: impl Fn() -> &'static str) {
    let rule = report.rule;
    let own = report.findings.iter_mut().rev().take_while(|finding| finding.rule.name == rule.name);
    own.filter(|finding| finding.denies())
        .for_each(|finding| finding.hint += &format!("{}{}", other_way(), waiver_advice(rule)));
}

/// Up to `most` of the overlaps that deny and as many of the rest, so that warnings cannot crowd out a denial. Each comes
/// with whether it denies.
pub fn to_report<T>(overlaps: impl Iterator<Item = T>, most: usize, denies: impl Fn(&T) -> bool) -> Vec<(T, bool)> {
    let (mut chosen, mut denials) = (Vec::new(), 0);
    for overlap in overlaps.take(MAX_PAIRS) {
        if denies(&overlap) {
            chosen.push((overlap, true));
            denials += 1;
        } else if chosen.len() - denials < most {
            chosen.push((overlap, false));
        }
        if denials == most {
            break;
        }
    }
    chosen
}

/// What is left of a pool without the shared addresses.
pub fn without(pool: &AddressSet, shared: &AddressSet) -> String {
    let mut rest = pool.clone();
    shared.spans().for_each(|span| rest.remove(span));
    if rest.is_empty() {
        "choose a range that nobody else uses".to_owned()
    } else {
        format!("take that out of this pool, which leaves {rest}")
    }
}
