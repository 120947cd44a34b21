//! What the name and the tags of a VM template say about its contents.

use crate::definition::Version;

const SYSTEMS: [&str; 12] = [
    "ubuntu",
    "debian",
    "flatcar",
    "rocky",
    "rockylinux",
    "alma",
    "almalinux",
    "centos",
    "rhel",
    "fedora",
    "opensuse",
    "sles",
];
const KUBERNETES: [&str; 5] = ["k8s", "kube", "kubernetes", "kubeadm", "kubelet"];
/// Below this, a version that nothing calls Kubernetes' is more likely something else's.
const FIRST_LIKELY_MINOR: u32 = 20;

/// Kubernetes 1.x, as exactly as a name gives it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct NamedVersion {
    pub minor: u32,
    pub patch: Option<u32>,
}

impl NamedVersion {
    pub fn is_minor_of(self, version: Version) -> bool {
        version.minor_release() == (1, self.minor)
    }

    pub fn may_be(self, version: Version) -> bool {
        self.is_minor_of(version) && self.patch.is_none_or(|patch| patch == version.patch)
    }
}

#[derive(Debug, Default)]
pub struct Contents {
    pub is_talos: bool,
    /// Another operating system.
    pub system: Option<&'static str>,
    pub versions: Vec<NamedVersion>,
}

impl Contents {
    pub fn of<'a>(names: impl IntoIterator<Item = &'a String>) -> Contents {
        let mut contents = Contents::default();
        for name in names {
            let name = name.to_ascii_lowercase();
            for word in name.split(|it: char| !it.is_ascii_alphabetic()) {
                contents.is_talos |= ["talos", "talosos", "taloslinux"].contains(&word);
                contents.system = contents.system.or(SYSTEMS.into_iter().find(|system| *system == word));
            }
            contents.versions.extend(name.match_indices('1').filter_map(|(at, _)| version_at(&name, at)));
        }
        contents
    }
}

/// The Kubernetes version whose leading 1 is at `at`: `v1.34`, `kube-v1.34.3`, `k8s-1-34` or `ubuntu-2404-1.34.3`.
fn version_at(name: &str, at: usize) -> Option<NamedVersion> {
    let (before, after) = (&name[..at], &name[at + 1..]);
    let separator = after.chars().next().filter(|it| ".-_".contains(*it))?;
    let mut parts = after[1..].split(separator);
    let minor_part = parts.next()?;
    let minor = leading_number(minor_part).filter(|minor| (10..100).contains(minor))?;
    let patch = parts.next().filter(|_| minor_part.len() == 2).and_then(leading_number).filter(|patch| *patch < 100);

    let has_v = before.ends_with('v');
    let is_inside_a_number = before.strip_suffix('.').unwrap_or(before).ends_with(|it: char| it.is_ascii_digit());
    let stem = before.strip_suffix('v').unwrap_or(before).trim_end_matches(['.', '-', '_', '+']);
    let word = stem.rsplit(['.', '-', '_', '+']).next().unwrap_or_default();
    let is_called_so = KUBERNETES.iter().any(|it| word.ends_with(it));
    // After any other word it is that program's version, such as Cilium's.
    let is_unclaimed = word.bytes().all(|it| it.is_ascii_digit()) || SYSTEMS.iter().any(|it| word.starts_with(it));
    let is_likely = is_unclaimed && minor >= FIRST_LIKELY_MINOR && (has_v || separator == '.');
    (!is_inside_a_number && (is_called_so || is_likely)).then_some(NamedVersion { minor, patch })
}

fn leading_number(text: &str) -> Option<u32> {
    text.split(|it: char| !it.is_ascii_digit()).next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn versions(name: &str) -> Vec<(u32, Option<u32>)> {
        Contents::of([&name.to_owned()]).versions.iter().map(|it| (it.minor, it.patch)).collect()
    }

    #[test]
    fn kubernetes_version_is_read_as_people_write_it() {
        for name in
            ["v1.34.3", "1.34.3", "ubuntu-2404-kube-v1.34.3", "kubernetes_1.34.3", "K8s-1-34-3", "debian12-v1.34.3"]
        {
            assert_eq!(versions(name), [(34, Some(3))], "{name}");
        }
        for name in ["v1.34", "k8s1.34", "ubuntu-24.04-1.34", "k8s-1-34-20250101", "kube-v1.34-rev.2"] {
            assert_eq!(versions(name), [(34, None)], "{name}");
        }
    }

    #[test]
    fn other_versions_and_dates_are_not_taken_for_it() {
        let others =
            "ubuntu-24.04 v1.9 v1.11 flatcar_4152.1.30 cilium-1.20 crio-v1.31 build-2025-1-25 2025.1.25 21.34 1 1. é1é";
        others.split(' ').for_each(|name| assert_eq!(versions(name), [], "{name}"));
    }
}
