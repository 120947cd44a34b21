//! Whether a control plane outlives the loss of one node.

use std::collections::BTreeMap;

/// Given the node of each member, the one whose loss leaves no majority. Of two such nodes, the first in order.
pub fn fatal_node<N: Ord + Clone>(nodes: impl IntoIterator<Item = N>) -> Option<N> {
    fatal_node_beside(0, nodes)
}

/// The same, if so many other members are down already.
pub fn fatal_node_beside<N: Ord + Clone>(down: usize, nodes: impl IntoIterator<Item = N>) -> Option<N> {
    let mut members = BTreeMap::new();
    for node in nodes {
        *members.entry(node).or_insert(0_usize) += 1;
    }
    let up: usize = members.values().sum();
    members.into_iter().find(|(_, lost)| up - lost <= (up + down) / 2).map(|(node, _)| node)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_is_fatal_if_it_has_half_of_the_members() {
        for sound in ["", "abc", "aabbc", "abcd"] {
            assert_eq!(fatal_node(sound.chars()), None, "{sound}");
        }
        for (members, node) in [("a", 'a'), ("ba", 'a'), ("bab", 'b'), ("abcc", 'c'), ("acccb", 'c')] {
            assert_eq!(fatal_node(members.chars()), Some(node), "{members}");
        }
        assert_eq!(["bc", "bcde"].map(|up| fatal_node_beside(1, up.chars())), [Some('b'), None]);
    }
}
