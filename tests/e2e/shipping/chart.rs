//! The Helm chart: against the kustomize installs, and on a real API server.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use base64::prelude::*;
use lab::{ControlPlane, Crds, Output, merged, named, project_root, text, yaml, yaml_documents};
use serde_json::{Value, json};

use super::{Checkout, client_configs, foreign_crd, of_kind, script, succeed};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const CRD: &str = "CustomResourceDefinition";
const KEEP: [(&str, &str); 3] = [
    ("helm.sh/resource-policy", "keep"),
    ("argocd.argoproj.io/sync-options", "Delete=false,Prune=false"),
    ("kustomize.toolkit.fluxcd.io/prune", "disabled"),
];

/// Helm with none of the user's settings, and so with no cluster until it is given one.
fn helm(home: &Path) -> Command {
    let mut helm = Command::new(lab::tools::helm());
    helm.env_clear().env("HOME", home);
    helm
}

fn render(values: Value) -> Output {
    let home = tempfile::tempdir().unwrap();
    let file = home.path().join("values.json");
    let values = merged(&json!({"image": {"repository": "proxgate", "tag": "local"}}), values);
    fs::write(&file, values.to_string()).unwrap();
    let mut helm = helm(home.path());
    helm.args(["template", "proxgate", "--namespace=proxgate-system", "--kube-version=1.34.0", "--values"]).arg(file);
    helm.arg(project_root().join("manifests/chart")).output().unwrap().into()
}

/// By kind and name, without what only tells the two tools apart.
fn comparable(objects: Vec<Value>) -> BTreeMap<String, Value> {
    let hashed = lab::name(of_kind(&objects, "ConfigMap")).to_owned();
    let objects = objects.into_iter().filter(|it| it["kind"] != "Namespace" && it["kind"] != "Secret");
    let plain = objects.map(|object| {
        let mut object: Value = object.to_string().replace(&hashed, "proxgate-config").parse().unwrap();
        for config in client_configs(&mut object).into_iter().filter(|it| it["caBundle"].is_string()) {
            config["caBundle"] = text(&config["caBundle"]).replace('\n', "").into();
        }
        (format!("{} {}", text(&object["kind"]), lab::name(&object)), object)
    });
    plain.collect()
}

/// Takes out annotations that must be there.
fn take_annotations(metadata: &mut Value, keys: &[&str]) -> Vec<Value> {
    let annotations = metadata["annotations"].as_object_mut().unwrap();
    let taken = keys.iter().map(|key| annotations.remove(*key).unwrap_or_else(|| panic!("no {key}"))).collect();
    if annotations.is_empty() {
        metadata.as_object_mut().unwrap().remove("annotations");
    }
    taken
}

#[test]
fn the_chart_renders_what_kustomize_builds() {
    let checkout = Checkout::new();
    let ca = fs::read_to_string(checkout.renew_certificate().join("ca.crt")).unwrap();
    let guard_with_options = "
resources: [../manifests/guard]
components: [../manifests/options/monitoring, ../manifests/options/client-ca, ../manifests/options/network-policy]
patches:
  - target: {kind: NetworkPolicy}
    patch: '- {op: replace, path: /spec/ingress/0/from/0/ipBlock/cidr, value: 192.0.2.0/28}'
";
    let options = json!({
        "mode": "guard", "monitoring": {"enabled": true}, "clientCA": {"configMap": "proxgate-client-ca"},
        "networkPolicy": {"apiServerCIDRs": ["192.0.2.0/28"]},
    });
    let own_certificate =
        json!({"certManager": {"enabled": false}, "tls": {"existingSecret": "proxgate-webhook-tls", "caBundle": ca}});
    for (kustomization, values) in [
        ("resources: [../manifests/provider]", json!({})),
        ("resources: [../manifests/without-cert-manager]", own_certificate),
        (guard_with_options, options),
    ] {
        let mut rendered = yaml_documents(&render(values).ok());
        assert!(!rendered.iter().any(|it| it["kind"] == "Namespace" || it["kind"] == "Secret"));
        for object in &mut rendered {
            if object["kind"] == CRD {
                assert_eq!(take_annotations(&mut object["metadata"], &KEEP.map(|it| it.0)), KEEP.map(|it| it.1));
            } else if object["kind"] == "Deployment" {
                take_annotations(&mut object["spec"]["template"]["metadata"], &["checksum/config"]);
            }
        }
        let (rendered, built) = (comparable(rendered), comparable(checkout.build(kustomization)));
        assert_eq!(Vec::from_iter(rendered.keys()), Vec::from_iter(built.keys()), "{kustomization}");
        for (name, object) in &built {
            let difference = json_patch::diff(object, &rendered[name]);
            assert!(difference.0.is_empty(), "{name} of {kustomization}: the chart makes the changes {difference}");
        }
    }
}

#[test]
fn values_reach_the_pod_and_mistaken_ones_are_refused() {
    let deployment = |values: Value| {
        let objects = yaml_documents(&render(merged(&values, json!({"mode": "guard"}))).ok());
        (of_kind(&objects, "Deployment")["spec"].clone(), of_kind(&objects, "ConfigMap")["data"].clone())
    };
    let (plain, _) = deployment(json!({}));
    let of_pod = json!({
        "nodeSelector": {"a": "b"}, "affinity": {"nodeAffinity": {}}, "priorityClassName": "high",
        "imagePullSecrets": [{"name": "pull"}],
    });
    let values = json!({
        "replicas": 3, "config": {"rules": {"pool-overlap": "off"}}, "credentialsSecret": "pve",
        "image": {"pullPolicy": "Always"}, "resources": {"limits": {"memory": "1Gi"}}, "tolerations": [{"key": "t"}],
        "extraArgs": ["--namespace=a: b"], "extraEnv": [{"name": "A", "value": "1"}], "podAnnotations": {"c": "d"},
        "podLabels": {"e": "f", "app.kubernetes.io/name": "unselected"},
    });
    let (spec, config) = deployment(merged(&of_pod, values));
    assert_eq!(yaml(text(&config["config.yaml"])), json!({"rules": {"pool-overlap": "off"}}));
    let (metadata, pod) = (&spec["template"]["metadata"], &spec["template"]["spec"]);
    assert_ne!(
        metadata["annotations"]["checksum/config"],
        plain["template"]["metadata"]["annotations"]["checksum/config"]
    );
    assert_eq!((&spec["replicas"], &metadata["annotations"]["c"]), (&json!(3), &json!("d")));
    assert_eq!(metadata["labels"], json!({"app.kubernetes.io/name": "proxgate", "e": "f"}));
    assert_eq!(&merged(pod, of_pod), pod);
    assert_eq!(pod["tolerations"], json!([plain["template"]["spec"]["tolerations"][0], {"key": "t"}]));
    let before = &plain["template"]["spec"]["containers"][0];
    let changes = json!({
        "imagePullPolicy": "Always", "resources": {"limits": {"memory": "1Gi"}}, "env": [{"name": "A", "value": "1"}],
        "envFrom": [{"secretRef": {"name": "pve", "optional": true}}],
        "args": ([lab::items(&before["args"]), &[json!("--namespace=a: b")]].concat()),
    });
    assert_eq!(pod["containers"][0], merged(before, changes));

    let own = |tls: Value| json!({"certManager": {"enabled": false}, "tls": tls});
    for (values, said) in [
        (json!({"mode": "gaurd"}), "mode"),
        (json!({"certmanager": {"enabled": false}}), "certmanager"),
        (json!({"config": {"rules": {"pool-overlap": false}}}), "pool-overlap"),
        (json!({"image": {"repository": ""}}), "Set image.repository"),
        (json!({"tls": {"existingSecret": "mine"}}), "need certManager.enabled=false"),
        (own(json!({"existingSecret": "mine", "caBundle": "LS0tLS1CRUdJTg=="})), "not in base64"),
        (own(json!({"caBundle": "-----BEGIN CERTIFICATE-----"})), "needs tls.existingSecret"),
    ] {
        let output = render(values);
        assert!(!output.success && output.stderr.contains(said), "{said}: {}", output.stderr);
    }
}

#[test]
fn the_package_installs_and_upgrades_and_its_crds_outlive_it() {
    const NAMESPACE: &str = "elsewhere";
    let plane = ControlPlane::start_with(Crds::Absent);
    let (kube, folder) = (&plane.kube, plane.folder());
    kube.install_crds(
        &["Issuer", "Certificate"].map(|kind| foreign_crd("cert-manager", "cert-manager.io", kind, "v1")),
    );
    succeed(
        script("package-chart.sh", &lab::tools::helm()).env("HOME", folder).arg("example.com/proxgate").arg(folder),
    );
    let package = folder.join(format!("proxgate-{VERSION}.tgz"));
    assert!(package.is_file(), "Chart.yaml must have the version in Cargo.toml");
    let helm = || {
        let mut helm = helm(folder);
        helm.env("KUBECONFIG", plane.kubeconfig()).args(["--namespace", NAMESPACE]);
        helm
    };
    let upgrade = |values: &str| {
        succeed(helm().args(["upgrade", "proxgate", "--install", "--create-namespace", "--set", values]).arg(&package));
    };
    let (deployment, webhooks) =
        (named("Deployment", NAMESPACE, "proxgate"), named("ValidatingWebhookConfiguration", "", "proxgate"));
    let crd = named(CRD, "", "proxmoxclusters.infrastructure.cluster.x-k8s.io");

    upgrade("mode=guard,certManager.enabled=false");
    assert!(kube.find(&crd).is_none());
    let pod = kube.get(&deployment)["spec"]["template"]["spec"].clone();
    assert_eq!(pod["containers"][0]["image"], format!("example.com/proxgate:v{VERSION}"));
    let secret = named("Secret", NAMESPACE, text(&pod["volumes"][0]["secret"]["secretName"]));
    let certificate = kube.get(&secret)["data"].clone();
    let [ca, serving] = ["ca.crt", "tls.crt"].map(|key| {
        x509_parser::pem::parse_x509_pem(&BASE64_STANDARD.decode(text(&certificate[key])).unwrap()).unwrap().1
    });
    let (ca, serving) = (ca.parse_x509().unwrap(), serving.parse_x509().unwrap());
    assert_eq!(serving.issuer(), ca.subject());
    let name = x509_parser::extensions::GeneralName::DNSName("proxgate-webhook.elsewhere.svc");
    assert_eq!(serving.subject_alternative_name().unwrap().unwrap().value.general_names, [name]);

    upgrade("mode=provider,certManager.enabled=false");
    assert_eq!(kube.get(&secret)["data"], certificate, "an upgrade keeps the certificate");
    for mut caller in [&crd, &webhooks].map(|it| kube.get(it)) {
        let config = client_configs(&mut caller).remove(0);
        assert_eq!((&config["caBundle"], text(&config["service"]["namespace"])), (&certificate["ca.crt"], NAMESPACE));
    }
    let account = format!("--as=system:serviceaccount:{NAMESPACE}:proxgate");
    lab::wait_until("the provider's rights", || {
        plane.kubectl(&["auth", "can-i", "patch", "secrets", &account], "").success
    });
    // Helm keeps the chart and what it rendered in one Secret, which may hold 1 MiB.
    let release = kube.get(&named("Secret", NAMESPACE, "sh.helm.release.v1.proxgate.v2"));
    let size = BASE64_STANDARD.decode(text(&release["data"]["release"])).unwrap().len();
    assert!(size < 768 << 10, "the release takes {size} bytes, and is nearing the limit");

    upgrade("certManager.enabled=true");
    kube.get(&named("Certificate", NAMESPACE, "proxgate-webhook"));
    assert_eq!(
        kube.get(&crd)["metadata"]["annotations"]["cert-manager.io/inject-ca-from"],
        "elsewhere/proxgate-webhook"
    );

    let shipped = yaml_documents(&fs::read_to_string(project_root().join("manifests/provider/crds.yaml")).unwrap());
    succeed(helm().args(["uninstall", "proxgate"]));
    assert!(kube.find(&deployment).is_none() && kube.find(&webhooks).is_none());
    for crd in &shipped {
        assert!(kube.get(crd)["metadata"]["deletionTimestamp"].is_null(), "{} is being deleted", lab::name(crd));
    }
    upgrade("certManager.enabled=true");
    kube.get(&deployment);
}
