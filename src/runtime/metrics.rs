//! The process's metrics. Label values are `&'static str`, so that no error text can become one. Only an [`ObjectGauge`]
//! takes objects' names, and its samples go with their object.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::sync::{Arc, LazyLock, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use prometheus_client::encoding::text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Metric, Registry};

type Labels<const N: usize> = [(&'static str, &'static str); N];
type Names = Vec<(&'static str, String)>;

/// From a warm review, through the bound on a fetch from Proxmox, to the API server's timeout.
const REVIEW_SECONDS: [f64; 9] = [0.0001, 0.00025, 0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0];
const CALL_SECONDS: [f64; 8] = [0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0];

struct Metrics {
    reviews: Family<Labels<3>, Counter>,
    review_duration: Family<Labels<1>, Histogram>,
    findings: Family<Labels<2>, Counter>,
    audit_findings: Family<Labels<2>, Gauge>,
    reconciles: Family<Labels<2>, Counter>,
    reconcile_duration: Family<Labels<1>, Histogram>,
    proxmox_calls: Family<Labels<2>, Counter>,
    proxmox_call_duration: Family<Labels<1>, Histogram>,
    inventory_age: Gauge,
    refusals: Family<Labels<1>, Counter>,
    certificate_expiry: Gauge,
    leader: Gauge,
    held_back: Gauge,
    quota_used: Family<Names, Gauge>,
    quota_limit: Family<Names, Gauge>,
    control_plane_spread: Family<Names, Gauge>,
    registry: Registry,
}

static METRICS: LazyLock<Metrics> = LazyLock::new(|| {
    let mut registry = Registry::with_prefix("proxgate");
    let r = &mut registry;
    Metrics {
        reviews: plain(r, "reviews", "Admission reviews answered"),
        review_duration: timed(r, "review_duration_seconds", "Time to judge a review", || {
            Histogram::new(REVIEW_SECONDS)
        }),
        findings: plain(r, "findings", "Findings given in answer to reviews"),
        audit_findings: plain(r, "audit_findings", "Findings that stand on stored objects"),
        reconciles: plain(r, "reconciles", "Reconcile passes"),
        reconcile_duration: timed(r, "reconcile_duration_seconds", "Time for one pass", || {
            Histogram::new(CALL_SECONDS)
        }),
        proxmox_calls: plain(r, "proxmox_calls", "Calls to the Proxmox API"),
        proxmox_call_duration: timed(r, "proxmox_call_duration_seconds", "Time for one call", || {
            Histogram::new(CALL_SECONDS)
        }),
        inventory_age: plain(r, "inventory_age_seconds", "Age of the oldest Proxmox inventory in use"),
        refusals: plain(r, "server_refusals", "Requests and connections that a limit of the server ended"),
        certificate_expiry: plain(r, "certificate_expiry_timestamp_seconds", "When the serving certificate expires"),
        leader: plain(r, "leader", "1 while this process holds the Lease, or needs none"),
        held_back: plain(r, "held_back", "1 while a running CAPMOX, or doubt about one, keeps the reconcilers stopped"),
        quota_used: plain(r, "quota_used", "What a namespace's machines take of its quota in a region"),
        quota_limit: plain(r, "quota_limit", "What a namespace's quota in a region allows"),
        control_plane_spread: plain(
            r,
            "control_plane_spread",
            "1 while a cluster's Spread condition is true, 0 if false",
        ),
        registry,
    }
});

static INVENTORIES: Mutex<Vec<Weak<Mutex<Option<Instant>>>>> = Mutex::new(Vec::new());

fn plain<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

fn timed(registry: &mut Registry, name: &str, help: &str, new: fn() -> Histogram) -> Family<Labels<1>, Histogram> {
    let family = Family::new_with_constructor(new);
    registry.register(name, help, family.clone());
    family
}

fn count<L: Clone + Hash + Eq>(family: &Family<L, Counter>, labels: L) {
    family.get_or_create(&labels).inc();
}

/// Records an answered review. `verdict` is `allow`, `warn` or `deny`.
pub fn review(kind: &'static str, operation: &'static str, verdict: &'static str, took: Duration) {
    count(&METRICS.reviews, [("kind", kind), ("operation", operation), ("verdict", verdict)]);
    METRICS.review_duration.get_or_create(&[("kind", kind)]).observe(took.as_secs_f64());
}

/// Records one finding of a review. `level` is `deny` or `warn`.
pub fn finding(rule: &'static str, level: &'static str) {
    count(&METRICS.findings, [("rule", rule), ("level", level)]);
}

/// Keeps one finding on a stored object counted, until it is dropped.
pub struct AuditFinding(Gauge);

impl AuditFinding {
    pub fn new(rule: &'static str, level: &'static str) -> Self {
        let standing = METRICS.audit_findings.get_or_create_owned(&[("rule", rule), ("level", level)]);
        standing.inc();
        Self(standing)
    }
}

impl Drop for AuditFinding {
    fn drop(&mut self) {
        self.0.dec();
    }
}

/// A gauge whose samples each belong to an object. They end when it is dropped, as when another replica takes over.
pub struct ObjectGauge {
    family: &'static Family<Names, Gauge>,
    shown: Mutex<HashMap<String, HashSet<Names>>>,
}

impl ObjectGauge {
    pub fn quota_used() -> Self {
        Self { family: &METRICS.quota_used, shown: Mutex::default() }
    }

    pub fn quota_limit() -> Self {
        Self { family: &METRICS.quota_limit, shown: Mutex::default() }
    }

    pub fn control_plane_spread() -> Self {
        Self { family: &METRICS.control_plane_spread, shown: Mutex::default() }
    }

    /// Replaces the samples of one object. Label values are not escaped, so they must be Kubernetes names.
    pub fn set<'a, const N: usize>(
        &self,
        object: &str,
        samples: impl IntoIterator<Item = ([(&'static str, &'a str); N], i64)>,
    ) {
        let mut current = HashSet::new();
        for (labels, value) in samples {
            let labels: Names = labels.into_iter().map(|(name, value)| (name, value.to_owned())).collect();
            self.family.get_or_create(&labels).set(value);
            current.insert(labels);
        }
        let mut shown = self.shown.lock();
        for labels in shown.remove(object).unwrap_or_default().difference(&current) {
            self.family.remove(labels);
        }
        if !current.is_empty() {
            shown.insert(object.to_owned(), current);
        }
    }

    pub fn clear(&self, object: &str) {
        self.set::<0>(object, []);
    }
}

impl Drop for ObjectGauge {
    fn drop(&mut self) {
        for labels in self.shown.get_mut().values().flatten() {
            self.family.remove(labels);
        }
    }
}

/// Records a reconcile pass. `result` is `ok` or `error`.
pub fn reconcile(kind: &'static str, result: &'static str, took: Duration) {
    count(&METRICS.reconciles, [("kind", kind), ("result", result)]);
    METRICS.reconcile_duration.get_or_create(&[("kind", kind)]).observe(took.as_secs_f64());
}

/// Records a call to Proxmox. `result` is `ok`, or one word for the kind of failure.
pub fn proxmox_call(operation: &'static str, result: &'static str, took: Duration) {
    count(&METRICS.proxmox_calls, [("operation", operation), ("result", result)]);
    METRICS.proxmox_call_duration.get_or_create(&[("operation", operation)]).observe(took.as_secs_f64());
}

/// Counts one cached inventory towards the age of the oldest, from its first refresh until it is dropped.
///
/// The age is worked out at each scrape, so it keeps growing when a poll hangs.
pub struct InventoryAge(Arc<Mutex<Option<Instant>>>);

impl Default for InventoryAge {
    fn default() -> Self {
        let refreshed = Arc::default();
        let mut inventories = INVENTORIES.lock();
        inventories.retain(|other| other.strong_count() > 0);
        inventories.push(Arc::downgrade(&refreshed));
        Self(refreshed)
    }
}

impl InventoryAge {
    pub fn refreshed(&self) {
        *self.0.lock() = Some(Instant::now());
    }
}

pub(super) fn refusal(reason: &'static str) {
    count(&METRICS.refusals, [("reason", reason)]);
}

pub(super) fn certificate_expiry(unix_seconds: i64) {
    METRICS.certificate_expiry.set(unix_seconds);
}

pub(super) fn leader(leading: bool) {
    METRICS.leader.set(leading.into());
}

pub(super) fn held_back(held: bool) {
    METRICS.held_back.set(held.into());
}

/// Every metric, in the OpenMetrics text format.
pub(super) fn render() -> String {
    let oldest = INVENTORIES.lock().iter().filter_map(|inventory| *inventory.upgrade()?.lock()).min();
    METRICS.inventory_age.set(oldest.map_or(0, |at| at.elapsed().as_secs().cast_signed()));
    let mut page = String::new();
    text::encode(&mut page, &METRICS.registry).expect("writing to a String cannot fail");
    page
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_review_is_counted_and_timed_under_its_labels() {
        review("Probe", "CREATE", "deny", Duration::from_micros(200));
        let page = render();
        assert!(page.contains("proxgate_reviews_total{kind=\"Probe\",operation=\"CREATE\",verdict=\"deny\"} 1\n"));
        assert!(page.contains("proxgate_review_duration_seconds_sum{kind=\"Probe\"} 0.0002\n"));
    }

    #[test]
    fn an_audit_finding_counts_until_it_is_dropped() {
        let standing = |n| render().contains(&format!("audit_findings{{rule=\"probe\",level=\"warn\"}} {n}\n"));
        let mut held = vec![AuditFinding::new("probe", "warn"), AuditFinding::new("probe", "warn")];
        assert!(standing(2));
        held.clear();
        assert!(standing(0));
    }

    #[test]
    fn an_objects_samples_are_replaced_together_and_end_with_the_gauge() {
        let shown = || {
            render().lines().filter(|it| it.starts_with("proxgate_quota_used{")).map(String::from).collect::<Vec<_>>()
        };
        let gauge = ObjectGauge::quota_used();
        gauge.set("east", [([("namespace", "a")], 1), ([("namespace", "b")], 2)]);
        gauge.set("west", [([("namespace", "c")], 3)]);
        gauge.set("east", [([("namespace", "b")], 4)]);
        gauge.clear("west");
        assert_eq!(shown(), ["proxgate_quota_used{namespace=\"b\"} 4"]);
        drop(gauge);
        assert_eq!(shown(), [""; 0]);
    }

    #[test]
    fn the_oldest_inventory_sets_the_age_until_it_is_dropped() {
        let age = || -> u64 {
            render()
                .lines()
                .find_map(|line| line.strip_prefix("proxgate_inventory_age_seconds ")?.parse().ok())
                .unwrap()
        };
        let (old, new) = (InventoryAge::default(), InventoryAge::default());
        *old.0.lock() = Some(Instant::now() - Duration::from_secs(3600));
        new.refreshed();
        assert!(age() >= 3600);
        drop(old);
        assert!(age() < 3600);
    }
}
