//! The installs, as a real API server takes them.

use base64::prelude::*;
use lab::{ControlPlane, Crds, named};
use serde_json::{Value, json};

use super::{Checkout, client_configs, foreign_crd, of_kind};

const INJECT_CA: &str = "cert-manager.io/inject-ca-from";
const EVERY_OPTION: &str = "
resources: [../manifests/provider]
components: [../manifests/options/monitoring, ../manifests/options/client-ca, ../manifests/options/network-policy]
patches:
  - target: {kind: NetworkPolicy}
    patch: '- {op: replace, path: /spec/ingress/0/from/0/ipBlock/cidr, value: 192.0.2.0/28}'
";

/// Applies with strict validation, and has Pod Security judge the pod that the Deployment would make.
fn install(plane: &ControlPlane, objects: &[Value]) {
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string();
    let applied = plane.kubectl(&["apply", "--server-side", "-f", "-"], &list);
    assert!(applied.success && applied.stderr.is_empty(), "{applied}");

    let spec = &of_kind(objects, "Deployment")["spec"]["template"]["spec"];
    let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p", "namespace": "proxgate-system"}});
    pod["spec"] = spec.clone();
    lab::wait_until("Pod Security to allow the pod", || plane.kube.dry_run().create(&pod).is_ok());
    pod["spec"]["hostNetwork"] = true.into();
    lab::wait_until("Pod Security to be in force", || {
        plane.kube.dry_run().create(&pod).message().contains(r#"violates PodSecurity "restricted"#)
    });
}

fn may(plane: &ControlPlane, verb: &str, resource: &str) -> bool {
    let account = "--as=system:serviceaccount:proxgate-system:proxgate";
    plane.kubectl(&["auth", "can-i", verb, resource, "--namespace=default", account], "").success
}

#[test]
fn the_guard_installs_and_the_provider_installs_over_it() {
    let (plane, checkout) = (ControlPlane::start_with(Crds::Absent), Checkout::new());
    plane.kube.install_crds(&[
        foreign_crd("cert-manager", "cert-manager.io", "Issuer", "v1"),
        foreign_crd("cert-manager", "cert-manager.io", "Certificate", "v1"),
        Crds::schemaless("monitoring.coreos.com", "ServiceMonitor", &["v1"]),
        Crds::schemaless("monitoring.coreos.com", "PrometheusRule", &["v1"]),
    ]);

    let guard = checkout.build("resources: [../manifests/guard]");
    install(&plane, &guard);
    assert!(
        !guard.iter().any(|o| o["kind"] == "CustomResourceDefinition" || o["kind"] == "MutatingWebhookConfiguration")
    );
    lab::wait_until("the guard's rights", || may(&plane, "get", "secrets"));
    for rule in of_kind(&guard, "ClusterRole")["rules"].as_array().unwrap() {
        let only_reads = rule["verbs"].as_array().unwrap().iter().all(|v| v == "get" || v == "list" || v == "watch");
        let only_reports =
            rule["resources"] == json!(["events"]) || rule["resources"] == json!(["subjectaccessreviews"]);
        assert!(only_reads || only_reports, "a guard must change nothing: {rule}");
    }

    install(&plane, &checkout.build(EVERY_OPTION));
    lab::wait_until("the provider's rights", || may(&plane, "patch", "secrets"));
    for (verb, resource) in [("list", "secrets"), ("watch", "secrets"), ("update", "validatingwebhookconfigurations")] {
        assert!(!may(&plane, verb, resource), "the provider may {verb} {resource}");
    }
    let webhooks = plane.kube.get(&named("ValidatingWebhookConfiguration", "", "proxgate"));
    assert!(webhooks.to_string().contains("proxmoxregions"));
}

#[test]
fn cert_manager_is_asked_to_inject_its_ca_wherever_the_api_server_calls_us() {
    let checkout = Checkout::new();
    for (mode, callers) in [("provider", 6), ("guard", 1)] {
        let mut objects = checkout.build(&format!("resources: [../manifests/{mode}]"));
        let serving = objects.iter().find(|o| o["kind"] == "Certificate" && lab::name(o) == "proxgate-webhook");
        let serving = serving.unwrap()["spec"].clone();
        let volumes = &of_kind(&objects, "Deployment")["spec"]["template"]["spec"]["volumes"];
        assert_eq!(volumes[0]["secret"]["secretName"], serving["secretName"]);

        objects.retain_mut(|object| !client_configs(object).is_empty());
        assert_eq!(objects.len(), callers);
        for object in &mut objects {
            assert_eq!(object["metadata"]["annotations"][INJECT_CA], "proxgate-system/proxgate-webhook");
            for config in client_configs(object) {
                let [name, namespace] = ["name", "namespace"].map(|key| config["service"][key].as_str().unwrap());
                assert_eq!(serving["dnsNames"], json!([format!("{name}.{namespace}.svc")]));
            }
        }
    }
}

#[test]
fn without_cert_manager_our_own_ca_is_in_those_places() {
    let checkout = Checkout::new();
    let ca = std::fs::read(checkout.renew_certificate().join("ca.crt")).unwrap();
    let mut objects = checkout.build("resources: [../manifests/without-cert-manager]");
    assert!(!objects.iter().any(|o| o["metadata"]["annotations"][INJECT_CA].is_string() || o["kind"] == "Certificate"));
    let configs: Vec<_> = objects.iter_mut().flat_map(client_configs).collect();
    assert!(configs.len() >= 6);
    for config in configs {
        assert_eq!(BASE64_STANDARD.decode(config["caBundle"].as_str().unwrap().replace('\n', "")).unwrap(), ca);
    }
}
