//! A set of addresses of one family.

use std::fmt;
use std::net::IpAddr;

use rangemap::RangeInclusiveSet;

use super::{Family, Span, number};

/// How many ranges a message shows.
const SHOWN: usize = 4;

#[derive(Clone, Debug, PartialEq)]
pub struct AddressSet {
    family: Family,
    ranges: RangeInclusiveSet<u128>,
}

impl AddressSet {
    /// The set of those spans that are of `family`.
    pub fn of(family: Family, spans: impl IntoIterator<Item = Span>) -> AddressSet {
        let ranges = spans.into_iter().filter(|span| span.family == family).map(|span| span.range()).collect();
        AddressSet { family, ranges }
    }

    pub fn remove(&mut self, span: Span) {
        if span.family == self.family {
            self.ranges.remove(span.range());
        }
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        Family::of(address) == self.family && self.ranges.contains(&number(address))
    }

    pub fn is_empty(&self) -> bool {
        self.ranges.is_empty()
    }

    /// The number of addresses, or one less for all of IPv6.
    pub fn count(&self) -> u128 {
        self.spans().fold(0, |sum: u128, span| sum.saturating_add(span.last - span.first).saturating_add(1))
    }

    pub fn spans(&self) -> impl Iterator<Item = Span> + '_ {
        self.ranges.iter().map(|range| Span { family: self.family, first: *range.start(), last: *range.end() })
    }

    /// The part of this set that lies in `span`.
    pub fn within(&self, span: Span) -> impl Iterator<Item = Span> + '_ {
        let family = self.family;
        let touched = self.ranges.overlapping(span.range());
        touched.filter_map(move |range| Span { family, first: *range.start(), last: *range.end() }.intersection(&span))
    }

    pub fn intersection(&self, other: &AddressSet) -> AddressSet {
        AddressSet::of(self.family, other.spans().flat_map(|span| self.within(span)))
    }
}

/// As entries of a pool, cut short if there are many.
impl fmt::Display for AddressSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, span) in self.spans().take(SHOWN).enumerate() {
            write!(f, "{}{span}", if index == 0 { "" } else { ", " })?;
        }
        match self.ranges.len().saturating_sub(SHOWN) {
            0 => Ok(()),
            more => write!(f, " and {more} more ranges"),
        }
    }
}
