//! Who holds which addresses, so that finding a clash costs the same among a thousand holders as among two.

use std::ops::RangeInclusive;

use rangemap::RangeInclusiveMap;

use crate::net::Span;

pub struct AddressIndex<Holder> {
    /// By family. Each list is sorted, so that neighbouring ranges with the same holders merge.
    ranges: [RangeInclusiveMap<u128, Vec<Holder>>; 2],
}

impl<Holder: Clone + Ord> Default for AddressIndex<Holder> {
    fn default() -> Self {
        AddressIndex { ranges: [RangeInclusiveMap::new(), RangeInclusiveMap::new()] }
    }
}

impl<Holder: Clone + Ord> AddressIndex<Holder> {
    pub fn add(&mut self, span: Span, holder: &Holder) {
        let free: Vec<_> = self.ranges[span.family as usize].gaps(&span.range()).collect();
        self.edit(span, |holders| {
            if let Err(place) = holders.binary_search(holder) {
                holders.insert(place, holder.clone());
            }
        });
        for range in free {
            self.ranges[span.family as usize].insert(range, vec![holder.clone()]);
        }
    }

    pub fn remove(&mut self, span: Span, holder: &Holder) {
        self.edit(span, |holders| holders.retain(|other| other != holder));
    }

    /// The holders of any part of `span`. One may come up more than once.
    pub fn of(&self, span: Span) -> impl Iterator<Item = &Holder> {
        self.ranges[span.family as usize].overlapping(span.range()).flat_map(|(_, holders)| holders)
    }

    fn edit(&mut self, span: Span, change: impl Fn(&mut Vec<Holder>)) {
        let ranges = &mut self.ranges[span.family as usize];
        let clip = |range: &RangeInclusive<u128>| span.first.max(*range.start())..=span.last.min(*range.end());
        let held: Vec<_> =
            ranges.overlapping(span.range()).map(|(range, holders)| (clip(range), holders.clone())).collect();
        for (range, mut holders) in held {
            change(&mut holders);
            if holders.is_empty() { ranges.remove(range) } else { ranges.insert(range, holders) }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn holders_share_a_range_and_leave_nothing_behind() {
        let span = |text: &str| text.parse::<Span>().unwrap();
        let holders = |index: &AddressIndex<char>, text| {
            index.of(span(text)).copied().collect::<BTreeSet<_>>().into_iter().collect::<String>()
        };
        let mut index = AddressIndex::default();
        index.add(span("10.0.0.10-10.0.0.20"), &'a');
        index.add(span("10.0.0.20-10.0.0.30"), &'b');
        index.add(span("::/0"), &'c');
        assert_eq!(
            ["10.0.0.9", "10.0.0.19", "10.0.0.20", "10.0.0.21"].map(|at| holders(&index, at)),
            ["", "a", "ab", "b"]
        );
        index.remove(span("10.0.0.10-10.0.0.20"), &'a');
        assert_eq!(holders(&index, "10.0.0.0/24"), "b");
        index.remove(span("10.0.0.20-10.0.0.30"), &'b');
        assert!(index.ranges[0].is_empty());
        assert_eq!(holders(&index, "2001:db8::1"), "c");
    }
}
