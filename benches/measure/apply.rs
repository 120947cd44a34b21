//! What a user feels: a server-side apply through the real API server, with our admission webhooks and without.

use std::mem::ManuallyDrop;
use std::time::Instant;

use lab::{Kube, Workload, merged, named, wait_until};
use serde_json::{Value, json};

use crate::reviews::{cluster, machine_spec};
use crate::samples::Samples;
use crate::usage::api_server_count;

const APPLIES: usize = 300;

pub fn run() {
    let site = crate::site();
    // Dropping one would delete its objects one by one.
    let workloads = ManuallyDrop::new([site.workload(), site.workload()]);
    workloads.iter().for_each(|w| drop(w.provision_cluster(json!({}))));
    let [gated, exempt] = &*workloads;
    make_exempt(exempt);

    type Build = fn(&Workload, usize) -> Value;
    let template: Build = |w, number| w.template(&format!("t{number}"), machine_spec());
    let cases: [(&str, Build); 5] = [
        ("a new cluster", cluster),
        ("a new template", template),
        ("the same again", template),
        ("a new machine", |w, number| w.machine(&format!("m{number}"), machine_spec())),
        ("one in v1alpha1", |w, number| {
            let network = json!({"networkDevices": null, "default": {"bridge": "vmbr0"}});
            let old = json!({"apiVersion": "infrastructure.cluster.x-k8s.io/v1alpha1", "spec": {"network": network}});
            merged(&w.machine(&format!("old{number}"), machine_spec()), old)
        }),
    ];
    println!("{:<16} {:>9} {:>9} {:>15} {:>12}", "apply", "without", "with", "admission calls", "conversions");
    for (name, build) in cases {
        let (before, mut without, mut with) = (round_trips(&gated.kube), Samples::default(), Samples::default());
        for number in 0..APPLIES {
            for (w, samples, number) in [(exempt, &mut without, APPLIES + number), (gated, &mut with, number)] {
                // Without this label the reconcilers leave it alone, and the admission alone is measured.
                let unwatched = json!({"metadata": {"labels": {"cluster.x-k8s.io/watch-filter": null}}});
                let (object, start) = (merged(&build(w, number), unwatched), Instant::now());
                w.kube.apply(&object).clean();
                samples.0.push(start.elapsed());
            }
        }
        let after = round_trips(&gated.kube);
        // Conversion cannot be turned off, so both halves count.
        let (calls, conversions) = ((after.0 - before.0) / APPLIES as f64, (after.1 - before.1) / (2 * APPLIES) as f64);
        println!("{name:<16} {:>9.2?} {:>9.2?} {calls:>15.1} {conversions:>12.1}", without.median(), with.median());
    }
}

/// The calls that the API server has made to admission webhooks, and to the conversion webhook.
pub fn round_trips(kube: &Kube) -> (f64, f64) {
    // It also counts the conversions of a version to itself, which need no call.
    let crosses = |labels: &str| labels.contains("v1alpha1") && labels.contains("v1alpha2");
    (
        api_server_count(kube, "apiserver_admission_webhook_request_total", |_| true),
        api_server_count(kube, "apiserver_crd_conversion_webhook_duration_seconds_count", crosses),
    )
}

fn make_exempt(w: &Workload) {
    let others = json!({"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": [w.namespace]});
    for kind in ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"] {
        let mut configuration = w.kube.get(&named(kind, "", "proxgate"));
        for webhook in configuration["webhooks"].as_array_mut().expect("webhooks") {
            webhook["namespaceSelector"] = json!({"matchExpressions": [others]});
        }
        w.kube.replace(&configuration).ok();
    }
    let mistake = w.machine("probe", json!({"storage": "chef"}));
    wait_until("the namespace to be exempt", || w.kube.dry_run().create(&mistake).is_ok());
}
