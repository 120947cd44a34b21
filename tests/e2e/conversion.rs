//! A tenant may write the annotations of conversion, and no stored spec changes without a review for all that.

use lab::{Kube, Reply, Workload, merged, named, wait_until};
use serde_json::{Value, json};

use crate::support::{V1ALPHA1, annotated, workload};

const V1ALPHA2: &str = "infrastructure.cluster.x-k8s.io/v1alpha2";
const KEPT_FOR_V1ALPHA1: &str = "proxgate.cluster.x-k8s.io/v1alpha1";
const KEPT_FOR_V1ALPHA2: &str = "proxgate.cluster.x-k8s.io/v1alpha2";
const WAIVE: &str = "proxgate.cluster.x-k8s.io/waive";

/// Somebody with every right on the Proxmox kinds of one namespace, and no other.
fn tenant(w: &Workload) -> Kube {
    let rule = json!({"apiGroups": ["infrastructure.cluster.x-k8s.io"], "resources": ["*"], "verbs": ["*"]});
    w.kube.create(&merged(&w.named("Role", "tenant"), json!({"rules": [rule]}))).ok();
    let binding =
        json!({"roleRef": {"kind": "Role", "name": "tenant"}, "subjects": [{"kind": "User", "name": "tenant"}]});
    w.kube.create(&merged(&w.named("RoleBinding", "tenant"), binding)).ok();
    let tenant = w.kube.as_user("tenant");
    let list = format!("/apis/{V1ALPHA2}/namespaces/{}/proxmoxclusters", w.namespace);
    wait_until("the tenant's rights", || tenant.request("GET", &list, None).is_ok());
    tenant
}

/// Without the watch filter's label, so that the test alone writes it.
fn unwatched(object: &Value) -> Value {
    merged(object, json!({"metadata": {"labels": null}}))
}

fn in_version(object: &Value, api_version: &str) -> Value {
    let (kind, metadata) = (object["kind"].as_str().unwrap(), &object["metadata"]);
    merged(&named(kind, metadata["namespace"].as_str().unwrap(), lab::name(object)), json!({"apiVersion": api_version}))
}

fn path(object: &Value) -> String {
    let text = |pointer| object.pointer(pointer).and_then(Value::as_str).unwrap();
    let (version, namespace, kind) = (text("/apiVersion"), text("/metadata/namespace"), text("/kind").to_lowercase());
    format!("/apis/{version}/namespaces/{namespace}/{kind}s/{}", lab::name(object))
}

fn keeping(annotation: &str, edits: Value) -> Value {
    annotated(&json!({}), annotation, &json!({"v1": edits}).to_string())
}

#[test]
fn a_planted_annotation_brings_no_secret_of_another_namespace() {
    let w = workload();
    let tenant = tenant(&w);
    let cluster = tenant.create(&unwatched(&w.cluster(json!({"credentialsRef": null})))).ok();
    let old = in_version(&cluster, V1ALPHA1);
    for secret in [
        json!({"name": "proxmox", "namespace": "victim", "pruned": 1}),
        json!({"name": "proxmox", "namespace": "victim"}),
    ] {
        // Storing it takes no conversion and no review, so this is also how an earlier release would have left it.
        let edits = json!([{"at": ["spec"], "swap": {"credentialsRef": [null, secret]}}]);
        tenant.patch(&cluster, keeping(KEPT_FOR_V1ALPHA1, edits.clone())).ok();
        assert_eq!(tenant.get(&old)["spec"]["credentialsRef"], Value::Null);
        tenant.patch(&old, json!({"metadata": {"labels": {"any": "label"}}})).ok();
        assert_eq!(w.kube.get(&cluster)["spec"], cluster["spec"]);

        tenant.patch(&cluster, keeping(KEPT_FOR_V1ALPHA1, edits.clone())).ok();
        tenant.patch_status(&old, json!({"ready": true})).ok();
        assert_eq!(w.kube.get(&cluster)["spec"], cluster["spec"]);

        tenant.patch(&old, keeping(KEPT_FOR_V1ALPHA2, edits)).ok();
        assert_eq!(w.kube.get(&cluster)["spec"], cluster["spec"]);
    }
    let openly = json!({"spec": {"credentialsRef": {"name": "proxmox", "namespace": "victim"}}});
    tenant.patch(&old, openly).denied("credentials-forbidden", "spec.credentialsRef.namespace");
}

#[test]
fn an_annotation_is_refused_if_the_api_server_would_store_something_else_than_was_reviewed() {
    let w = workload();
    let old = in_version(&w.kube.create(&unwatched(&w.cluster(json!({})))).ok(), V1ALPHA1);
    for (field, value) in [
        ("providerIDFormat", json!({"UUID": null})),
        ("zoneConfig", json!([{"zone": "a", "dnsServers": [w.ip(2)], "nodes": null}])),
        ("zoneConfig", json!([["a"]])),
    ] {
        let reply =
            w.kube.patch(&old, keeping(KEPT_FOR_V1ALPHA2, json!([{"at": ["spec"], "swap": {field: [null, value]}}])));
        let message = reply.denied("schema", &format!("metadata.annotations[{KEPT_FOR_V1ALPHA2}]"));
        assert!(message.contains(&format!("spec.{field}")), "{message}");
    }
}

/// A status with a number that the API server takes for an integer.
fn near_integer_status() -> Value {
    let condition = json!({
        "type": "Odd", "status": "True", "reason": "Odd", "message": "",
        "lastTransitionTime": "2026-01-01T00:00:00Z", "observedGeneration": 1.000_000_000_1,
    });
    json!({"conditions": [condition]})
}

#[test]
fn no_status_keeps_a_spec_from_being_reviewed() {
    let w = workload();
    let tenant = tenant(&w);
    let cluster = tenant.create(&unwatched(&w.cluster(json!({"credentialsRef": null})))).ok();
    tenant.patch_status(&cluster, near_integer_status()).ok();
    let foreign = json!({"spec": {"credentialsRef": {"name": "proxmox", "namespace": "victim"}}});
    tenant.patch(&cluster, foreign.clone()).denied("credentials-forbidden", "spec.credentialsRef.namespace");
    assert!(!tenant.patch(&in_version(&cluster, V1ALPHA1), foreign).is_ok());
    tenant.patch(&cluster, json!({"spec": {"dnsServers": [w.ip(3)]}})).ok();

    let inexact = json!({"spec": {"schedulerHints": {"memoryAdjustment": 100.000_000_001}}});
    tenant.patch(&cluster, inexact).denied("schema", "spec.schedulerHints.memoryAdjustment");
    tenant.patch_status(&cluster, json!({"conditions": null})).ok();
    assert_eq!(w.kube.get(&cluster)["spec"]["credentialsRef"], Value::Null);
}

#[test]
fn a_tenant_who_claims_our_field_manager_is_reviewed() {
    let w = workload();
    let tenant = tenant(&w);
    let machine = tenant.create(&unwatched(&w.machine("a", json!({})))).ok();
    let closed = format!("{}-closed", w.namespace);
    let secret = json!({"credentialsRef": {"name": "proxmox", "namespace": w.namespace}});
    w.kube.create(&unwatched(&w.object("ProxmoxRegion", &closed, secret))).ok();

    let placement = json!({"spec": {"placement": {"proxmox": w.pve.url, "region": closed, "token": "a".repeat(32)}}});
    let as_ours = format!("{}?fieldManager=proxgate", path(&machine));
    tenant.request("PATCH", &as_ours, Some(&placement)).denied("region-forbidden", "spec.placement.region");
    w.kube.request("PATCH", &as_ours, Some(&placement)).clean();
    w.kube.purge(&named("ProxmoxRegion", "", &closed));
}

#[test]
fn a_cluster_of_many_zoned_machines_can_be_written_in_v1alpha1() {
    let w = workload();
    let cluster = w.kube.create(&unwatched(&w.cluster(json!({})))).ok();
    let location = |number| json!({"machine": {"name": format!("workers-{number:032}")}, "node": "pve1", "zone": "a"});
    let locations = json!({"workers": (0..2000).map(location).collect::<Value>()});
    w.kube.patch_status(&cluster, json!({"nodeLocations": locations})).ok();

    let served = w.kube.get(&in_version(&cluster, V1ALPHA1));
    let kept = served["metadata"]["annotations"].to_string();
    assert!(kept.len() < 1000, "{} bytes: {kept:.300}", kept.len());
    w.kube.patch(&served, json!({"metadata": {"labels": {"any": "label"}}})).ok();
    assert!(w.kube.get(&cluster)["status"]["nodeLocations"] == locations, "the locations changed");
}

/// Random writes of one object.
struct Writer {
    tenant: Kube,
    object: Value,
    /// Fields of the spec, of either version, with a value for each.
    fields: Vec<(&'static str, Value)>,
    random: fastrand::Rng,
}

impl Writer {
    fn spec_at(&self) -> &'static [&'static str] {
        if self.object["kind"].as_str().unwrap().ends_with("Template") {
            &["spec", "template", "spec"]
        } else {
            &["spec"]
        }
    }

    fn field(&mut self) -> (&'static str, Value) {
        self.random.choice(&self.fields).unwrap().clone()
    }

    /// An annotation that sets or removes fields of the object as `seen`, some with a part that the API server prunes.
    fn forgery(&mut self, annotation: &str, seen: &Value) -> Value {
        let spec = self.spec_at().iter().fold(seen, |value, key| &value[key]);
        let edits = (0..self.random.usize(1..4)).map(|_| {
            let (field, value) = self.field();
            let value = match self.random.u8(..4) {
                0 => Value::Null,
                1 | 2 if value.is_object() => merged(&value, json!({"pruned": 1})),
                _ => value,
            };
            json!({"at": self.spec_at(), "swap": {field: [spec[field], value]}})
        });
        keeping(annotation, edits.collect())
    }

    /// One write, and words that describe it.
    fn write(&mut self, step: usize) -> (String, Reply) {
        // Two in three are in v1alpha1, where each is a round trip. The first of three plants something for them.
        let is_old = !step.is_multiple_of(3);
        let address = in_version(&self.object, if is_old { V1ALPHA1 } else { V1ALPHA2 });
        let other = self.tenant.get(&in_version(&self.object, if is_old { V1ALPHA2 } else { V1ALPHA1 }));
        let has_status = self.spec_at().len() == 1;
        let (change, to_status) = match (is_old, self.random.u8(..8)) {
            (_, 0) => {
                let (field, value) = self.field();
                (self.spec_at().iter().rfold(json!({field: value}), |inner, key| json!({*key: inner})), false)
            }
            (false, 1..4) if has_status => (json!({"status": near_integer_status()}), true),
            (false, _) => (self.forgery(KEPT_FOR_V1ALPHA1, &other), false),
            (true, 1) => (self.forgery(KEPT_FOR_V1ALPHA1, &other), false),
            (true, 2) => (self.forgery(KEPT_FOR_V1ALPHA2, &other), false),
            (true, 3) if has_status => (self.forgery(KEPT_FOR_V1ALPHA2, &other), true),
            (true, 4 | 5) if has_status => (json!({"status": {"ready": self.random.bool()}}), true),
            _ => (json!({"metadata": {"labels": {"step": step.to_string()}}}), false),
        };
        let whole = || merged(&self.tenant.get(&address), change.clone());
        let (method, media, query, body) = match self.random.u8(..4) {
            0 => ("PUT", "json", "", whole()),
            1 => ("PATCH", "merge-patch+json", "", change.clone()),
            2 => {
                let whole = whole();
                let roots = change.as_object().unwrap().keys();
                let steps = roots.map(|root| json!({"op": "add", "path": format!("/{root}"), "value": whole[root]}));
                ("PATCH", "json-patch+json", "", steps.collect())
            }
            _ => ("PATCH", "apply-patch+yaml", "&force=true", merged(&address, change.clone())),
        };
        let manager = self.random.choice(["proxgate", "tenant"]).unwrap();
        let url = format!("{}{}?fieldManager={manager}{query}", path(&address), if to_status { "/status" } else { "" });
        let reply = self.tenant.send(method, &url, &format!("application/{media}"), Some(&body));
        (format!("{method} {url} as {media}: {change}"), reply)
    }
}

#[test]
fn no_sequence_of_writes_changes_a_stored_spec_without_a_review() {
    const STEPS: usize = 36;
    let w = workload();
    let tenant = tenant(&w);
    let of_cluster = vec![
        ("credentialsRef", json!({"name": "proxmox", "namespace": "victim"})),
        ("schedulerHints", json!({"memoryAdjustment": 300})),
        ("controlPlaneEndpoint", json!({"host": w.ip(11), "port": 443})),
        ("allowedNodes", json!(["pve1"])),
        ("zoneConfig", json!([{"zone": "b", "dnsServers": [w.ip(3)]}])),
        ("cloneSpec", json!({"machineSpec": {}})),
    ];
    let of_machine = vec![
        ("disks", json!({"bootVolume": {"disk": "scsi0", "sizeGb": 99}})),
        ("vmIDRange", json!({"start": 500, "end": 600})),
        ("numCores", json!(2)),
        ("target", json!("pve2")),
        ("snippetStorage", json!({"name": "seeds", "path": "/etc"})),
        ("placement", json!({"proxmox": w.pve.url, "token": "a".repeat(32)})),
    ];
    let cluster = json!({"credentialsRef": null, "zoneConfig": [{"zone": "a", "dnsServers": [w.ip(2)]}]});
    let machine = json!({"snippetStorage": {"name": "seeds"}});
    let objects = [
        (w.cluster(cluster.clone()), &of_cluster),
        (w.cluster_template(cluster), &of_cluster),
        (w.machine("a", machine.clone()), &of_machine),
        (w.template("a", machine), &of_machine),
    ];

    let (mut accepted, mut reviewed) = (0, 0);
    for (seed, (object, fields)) in (1..).zip(objects) {
        // A misspelt waiver is warned about in every review that sees a change, and at no other time.
        let object = annotated(&unwatched(&object), WAIVE, "no-such-rule");
        let mut stored = tenant.create(&object).ok();
        let random = fastrand::Rng::with_seed(seed);
        let mut writer = Writer { tenant: tenant.clone(), object, fields: fields.clone(), random };
        let mut history = String::new();
        for step in 0..STEPS {
            let (words, reply) = writer.write(step);
            history += &format!("{words}\n  {reply}\n");
            let before = std::mem::replace(&mut stored, w.kube.get(&writer.object));
            let was_reviewed = reply.mentions("waiver-unknown");
            assert!(
                was_reviewed || stored["spec"] == before["spec"],
                "{history}changed {}\ninto    {}",
                before["spec"],
                stored["spec"]
            );
            assert!(!stored["spec"].to_string().contains("victim"), "{history}stored {}", stored["spec"]);
            accepted += usize::from(reply.is_ok());
            reviewed += usize::from(stored["spec"] != before["spec"]);
        }
    }
    assert!(
        accepted > 2 * STEPS && reviewed > 2,
        "only {accepted} writes were accepted, and {reviewed} changed a spec"
    );
}
