//! The fuzz targets, for `fuzz/run`. Each takes any bytes, and panics only on a bug.

use std::net::IpAddr;
use std::sync::Arc;

use serde_json::Value;

use crate::admission::wire::AdmissionRequest;
use crate::api::{AnyObject, Key, Kind, convert};
use crate::check::{self, Format, Known, Manifests};
use crate::defaults;
use crate::facts::inventory::{Inventory, fixture};
use crate::facts::{CredentialSource, Credentials, Entry, Facts, InventoryState, Remote, Store};
use crate::net::{Family, Pool, Span, is_dns_name, route};
use crate::proxmox::agent::read_interfaces;
use crate::proxmox::{Upid, VmConfig};
use crate::rules::{self, Occasion, Policy};

pub type FuzzTarget = fn(&[u8]);

/// Each has its seeds in the folder of its name under `fuzz/seeds`.
pub const TARGETS: [(&str, FuzzTarget); 5] =
    [("addresses", addresses), ("agent", agent), ("manifests", manifests), ("proxmox", proxmox), ("review", review)];

/// Lines: a prefix length, a gateway, and the entries of a pool.
fn addresses(input: &[u8]) {
    let lines: Vec<String> = String::from_utf8_lossy(input).lines().map(String::from).collect();
    let [prefix, gateway, entries @ ..] = lines.as_slice() else { return };
    for entry in entries {
        if let Ok(span) = entry.parse::<Span>() {
            assert!(span.first <= span.last);
            assert_eq!(span.to_string().parse(), Ok(span));
        }
        assert!(!is_dns_name(entry) || entry.is_ascii());
        if let Ok((to, Some(via))) = route::route(Some(entry), Some(gateway), None) {
            assert_eq!(Family::of(to.address), Family::of(via));
        }
    }
    for family in Family::BOTH {
        let pool = Pool::new(family, entries, prefix.parse().unwrap_or(-1), gateway, false);
        assert!(!gateway.parse::<IpAddr>().is_ok_and(|gateway| pool.allocatable.contains(gateway)));
        assert_eq!(pool.allocatable.is_empty(), pool.allocatable.count() == 0);
        for end in pool.allocatable.spans().flat_map(|span| [span.first_address(), span.last_address()]) {
            assert!(pool.entries.iter().flatten().any(|entry| entry.contains(end)));
        }
    }
}

/// What a guest's agent answers when it is asked for its interfaces.
fn agent(input: &[u8]) {
    let Ok(reply) = serde_json::from_slice::<Value>(input) else { return };
    assert!(read_interfaces(&reply).into_iter().flatten().all(|it| it.mac.len() == 17));
}

/// A file, as `proxgate check` reads, validates and reports it.
fn manifests(input: &[u8]) {
    let (policy, mut known) = (Policy::default(), Known::default());
    let mut manifests = Manifests::new(&policy, check::DEFAULT_NAMESPACE);
    manifests.add("input".into(), Ok(input.to_vec()));
    known.inventories.insert(String::new(), Arc::new(fixture::inventory()));
    known.apply(&manifests);
    let report = check::run(&manifests, &known);
    for format in [Format::Text, Format::Github, Format::Json, Format::Sarif] {
        let mut printed = Vec::new();
        report.write(format, false, &mut printed).unwrap();
        assert!(!printed.contains(&0x1b), "the file could steer a terminal");
        assert!(matches!(format, Format::Text | Format::Github) || serde_json::from_slice::<Value>(&printed).is_ok());
    }
}

/// Lines: task IDs, and `key: value` of a VM's configuration.
fn proxmox(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    for task in text.lines().filter_map(Upid::parse) {
        assert!(!task.node.is_empty() && !task.to_string().contains('/'));
        assert_eq!(Upid::parse(&task.to_string()), Some(task));
    }
    let entries = text.lines().filter_map(|line| line.split_once(": "));
    let config = VmConfig(entries.map(|(key, value)| (key.into(), value.into())).collect());
    assert!(config.uuid().is_none_or(|uuid| !uuid.contains(',')));
    for (slot, disk) in config.hardware().disks {
        assert!(disk.storage().is_none_or(|storage| config.0[&slot].contains(storage)));
    }
}

/// An AdmissionReview, whose objects are defaulted, converted and validated.
fn review(input: &[u8]) {
    let Ok(request) = AdmissionRequest::read(input) else { return };
    let Ok(Some((kind, written))) = request.written() else { return };
    let read = |text: &str| Entry::read(kind, serde_json::from_str(text).ok()?).ok();
    let Ok(object) = serde_json::from_str::<Value>(written.get()) else { return };

    let (policy, mut defaulted) = (Policy::default(), object.clone());
    defaults::apply(kind, &mut defaulted, &policy.storage_root);
    assert!(defaults::missing(kind, &defaulted, &policy.storage_root).is_empty(), "defaulting is not idempotent");
    for version in kind.versions() {
        if let Ok(converted) = convert::to_version(object.clone(), &kind.api_version(version)) {
            for field in ["name", "namespace", "uid", "labels"] {
                assert_eq!(converted["metadata"][field], object["metadata"][field]);
            }
        }
    }

    let Some(entry) = read(written.get()) else { return };
    let (old, mut store) = (request.old_object.and_then(|old| read(old.get())), Store::default());
    let old: Option<AnyObject> = old.and_then(|old| store.put(old)?.after).map(|old| old.object());
    let in_v1alpha1 = request.kind.version == convert::V1ALPHA1;
    let occasion = old.as_ref().map_or(Occasion::Create { dry_run: false }, |old| Occasion::Update {
        old,
        dry_run: false,
        in_v1alpha1,
    });
    let facts = Facts { store: &store, remote: &OneProxmox(Arc::new(fixture::inventory())) };
    for finding in rules::validate(&entry.object(), occasion, facts, &policy) {
        assert!(!convert::v1alpha1_field(kind, &object, &finding.field).segments().is_empty());
    }
}

struct OneProxmox(Arc<Inventory>);

impl Remote for OneProxmox {
    fn may_read(&self, _: Kind, _: &Key) -> bool {
        true
    }

    fn credentials(&self, _: &CredentialSource) -> Credentials {
        Credentials::Found { url: "https://pve.example.com:8006".into() }
    }

    fn inventory_state(&self, _: &CredentialSource) -> InventoryState {
        InventoryState::Seen(self.0.clone())
    }
}

/// Whatever fuzzing finds is kept among the seeds, which makes it a test.
#[test]
fn every_seed_passes_whole_and_with_bytes_changed() {
    let mut random = fastrand::Rng::with_seed(1);
    for (name, target) in TARGETS {
        let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/seeds").join(name);
        let mut seeds: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
        seeds.sort();
        assert!(!seeds.is_empty(), "{name} has no seeds");
        for seed in seeds.iter().map(|file| std::fs::read(file).unwrap()) {
            target(&seed);
            for _ in 0..30 {
                let mut changed = seed.clone();
                changed[random.usize(..seed.len())] = seed[random.usize(..seed.len())];
                target(&changed);
            }
        }
    }
}
