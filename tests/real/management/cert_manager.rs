//! A stand-in for cert-manager, which acts once.

use base64::prelude::*;
use lab::pki::Authority;
use lab::{Crds, Kube, merged, named, namespace, text};
use serde_json::{Value, json};

/// clusterctl takes cert-manager for installed when it can create these kinds.
pub fn crds() -> [Value; 2] {
    ["Certificate", "Issuer"].map(|kind| Crds::schemaless("cert-manager.io", kind, &["v1"]))
}

/// Issues each serving Certificate from a CA of its own, and gives that CA to the objects that ask for it.
pub fn issue_and_inject(kube: &Kube) {
    let callers = ["ValidatingWebhookConfiguration", "MutatingWebhookConfiguration", "CustomResourceDefinition"];
    let callers: Vec<_> = callers.iter().flat_map(|kind| kube.list(kind, "")).collect();
    for certificate in kube.list("Certificate", "") {
        let (spec, namespace) = (&certificate["spec"], namespace(&certificate));
        let Some(host) = spec["dnsNames"][0].as_str().filter(|host| host.ends_with(".svc")) else { continue };
        let authority = Authority::new(namespace);
        let serving = authority.issue(host);
        let data = json!({"tls.crt": serving.certificate.pem(), "tls.key": serving.key.serialize_pem()});
        kube.create(&merged(&named("Secret", namespace, text(&spec["secretName"])), json!({"stringData": data}))).ok();

        let source = format!("{namespace}/{}", lab::name(&certificate));
        for caller in &callers {
            if caller["metadata"]["annotations"]["cert-manager.io/inject-ca-from"] == source {
                inject(kube, caller, json!({"caBundle": BASE64_STANDARD.encode(authority.pem())}));
            }
        }
    }
}

fn inject(kube: &Kube, caller: &Value, bundle: Value) {
    let trusting = json!({"clientConfig": bundle});
    if let Some(webhooks) = caller["webhooks"].as_array() {
        let webhooks: Vec<_> = webhooks.iter().map(|webhook| merged(webhook, trusting.clone())).collect();
        kube.patch(caller, json!({"webhooks": webhooks})).ok();
    } else if caller["spec"]["conversion"]["strategy"] == "Webhook" {
        kube.patch(caller, json!({"spec": {"conversion": {"webhook": trusting}}})).ok();
    }
}
