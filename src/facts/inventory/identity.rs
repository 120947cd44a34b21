//! Whether two URLs lead to one Proxmox cluster. Proxmox gives a cluster no ID, so this weighs what there is.

use super::{Inventory, Node};

impl Inventory {
    /// `Some(true)`: certainly one cluster. `Some(false)`: certainly two. `None`: cannot tell.
    pub fn same_cluster(&self, other: &Self) -> Option<bool> {
        if self.nodes.is_empty() || other.nodes.is_empty() {
            return None;
        }
        if self.cluster_name.as_ref().zip(other.cluster_name.as_ref()).is_some_and(|(ours, theirs)| ours != theirs) {
            return Some(false);
        }
        let namesakes: Vec<_> =
            self.nodes.iter().filter_map(|(name, ours)| Some((ours, other.nodes.get(name)?))).collect();
        // Node names repeat (`pve1`), and so can a wildcard certificate; hence the addresses must not disagree.
        if namesakes.iter().any(|(a, b)| same_certificate(a, b) == Some(true) && !elsewhere(a, b)) {
            return Some(true);
        }
        // One new certificate may be a renewal between the two reads.
        let strangers = namesakes
            .iter()
            .all(|(a, b)| same_certificate(a, b) == Some(false) && (namesakes.len() > 1 || elsewhere(a, b)));
        strangers.then_some(false)
    }
}

fn same_certificate(a: &Node, b: &Node) -> Option<bool> {
    Some(a.fingerprint.as_ref()? == b.fingerprint.as_ref()?)
}

fn elsewhere(a: &Node, b: &Node) -> bool {
    !a.addresses.is_empty() && !b.addresses.is_empty() && a.addresses.is_disjoint(&b.addresses)
}

#[cfg(test)]
mod tests {
    use super::super::fixture;
    use super::*;

    fn compared_with(change: impl Fn(&mut Inventory)) -> Option<bool> {
        let mut other = fixture::inventory();
        change(&mut other);
        let answer = fixture::inventory().same_cluster(&other);
        assert_eq!(answer, other.same_cluster(&fixture::inventory()));
        answer
    }

    #[test]
    fn a_narrow_token_or_a_renewed_certificate_is_the_same_cluster() {
        assert_eq!(compared_with(|other| other.cluster_name = None), Some(true));
        assert_eq!(compared_with(|o| o.nodes.get_mut("pve1").unwrap().fingerprint = Some("new".into())), Some(true));
    }

    #[test]
    fn another_name_other_nodes_or_other_certificates_are_another_cluster() {
        assert_eq!(compared_with(|other| other.cluster_name = Some("west".into())), Some(false));
        assert_eq!(compared_with(|other| other.nodes = [("x".into(), Node::default())].into()), Some(false));
        assert_eq!(compared_with(|o| o.nodes.values_mut().for_each(|n| n.fingerprint = Some("x".into()))), Some(false));
    }

    #[test]
    fn equal_node_names_alone_prove_nothing() {
        assert_eq!(compared_with(|other| other.nodes.values_mut().for_each(|node| node.fingerprint = None)), None);
        assert_eq!(compared_with(|other| other.nodes.clear()), None);
    }
}
