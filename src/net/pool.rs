//! What the in-cluster IPAM provider can hand out of a pool.

use super::{AddressSet, Family, Span, SpanError};

#[derive(Clone, Debug)]
pub struct Pool {
    /// Each entry as it was read, in order.
    pub entries: Vec<Result<Span, SpanError>>,
    /// The lowest address, masked by the prefix. None without a good entry and a good prefix.
    pub subnet: Option<Span>,
    /// The entries, less the gateway and the subnet's reserved addresses. Bad entries count for nothing.
    pub allocatable: AddressSet,
}

impl Pool {
    pub fn new(family: Family, addresses: &[String], prefix: i32, gateway: &str, allocate_reserved: bool) -> Pool {
        let entries: Vec<Result<Span, SpanError>> = addresses.iter().map(|entry| entry.parse()).collect();
        let mut allocatable = AddressSet::of(family, entries.iter().flatten().copied());
        let lowest = allocatable.spans().next().map(|span| span.first_address());
        let subnet = lowest.zip(family.prefix(prefix)).map(|(lowest, prefix)| Span::subnet(lowest, prefix));
        if let Some(subnet) = subnet.filter(|_| !allocate_reserved) {
            allocatable.remove(Span::single(subnet.first_address()));
            if family == Family::V4 {
                allocatable.remove(Span::single(subnet.last_address()));
            }
        }
        if let Ok(gateway) = gateway.parse() {
            allocatable.remove(Span::single(gateway));
        }
        Pool { entries, subnet, allocatable }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_whole_ipv6_subnet_is_two_ranges() {
        let pool = Pool::new(Family::V6, &["2001:db8::/64".into()], 64, "2001:db8::5", false);
        assert_eq!(pool.allocatable.to_string(), "2001:db8::1-2001:db8::4, 2001:db8::6-2001:db8::ffff:ffff:ffff:ffff");
        assert_eq!(pool.allocatable.count(), (1 << 64) - 2);
    }

    fn pool_of(ranges: &[(u8, u8)], gateway: u8) -> (AddressSet, BTreeSet<u8>) {
        let ordered = || ranges.iter().map(|(a, b)| (*a.min(b), *a.max(b)));
        let entries: Vec<String> = ordered().map(|(from, to)| format!("10.0.0.{from}-10.0.0.{to}")).collect();
        let one_by_one = ordered().flat_map(|(from, to)| from..=to).filter(|last| ![0, 255, gateway].contains(last));
        (Pool::new(Family::V4, &entries, 24, &format!("10.0.0.{gateway}"), false).allocatable, one_by_one.collect())
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn ranges_agree_with_counting_addresses_one_by_one(
            ours in prop::collection::vec(any::<(u8, u8)>(), 1..4),
            theirs in prop::collection::vec(any::<(u8, u8)>(), 1..4),
            gateway: u8,
        ) {
            let ((ours, our_model), (theirs, their_model)) = (pool_of(&ours, gateway), pool_of(&theirs, gateway));
            let listed = |set: &AddressSet| (0..=255).filter(|last| set.contains([10, 0, 0, *last].into())).collect::<BTreeSet<u8>>();
            prop_assert_eq!(ours.count(), our_model.len() as u128);
            prop_assert_eq!(listed(&ours.intersection(&theirs)), &our_model & &their_model);
            prop_assert_eq!(listed(&ours), our_model);
        }
    }
}
