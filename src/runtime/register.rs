//! `serve --register`: points the API server at this process, wherever it runs.

use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use base64::prelude::*;
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams, PostParams};
use kube::{Client, ResourceExt};
use reqwest::Url;
use serde_json::{Value, json};
use tracing::info;

use super::http::CONVERT_PATH;
use super::{Issued, issue, with_previous};

/// The key never leaves this process's memory, and nothing renews it, so it has to outlast any run.
const VALID_DAYS: u16 = 3650;
const TIME_LIMIT: Duration = Duration::from_secs(30);
const INJECT_CA: &str = "cert-manager.io/inject-ca-from";

/// Where the API server reaches this process.
#[derive(Clone, Debug)]
pub struct WebhookUrl(Url);

impl FromStr for WebhookUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let plain = |url: &Url| {
            url.username().is_empty() && url.password().is_none() && url.query().is_none() && url.fragment().is_none()
        };
        let url = Url::parse(text).ok().filter(|url| url.scheme() == "https" && plain(url));
        url.map(Self).ok_or("write an https URL with no user, query or fragment, such as https://192.0.2.7:9443")
    }
}

impl WebhookUrl {
    fn join(&self, path: &str) -> String {
        format!("{}{path}", self.0.as_str().trim_end_matches('/'))
    }

    fn host(&self) -> &str {
        self.0.host_str().unwrap_or_default().trim_matches(['[', ']'])
    }
}

/// A new CA, and a serving certificate for the URL's host.
pub fn issue_for(url: &WebhookUrl) -> Result<Issued> {
    issue(&[url.host().to_owned()], VALID_DAYS)
}

/// Installs the webhook configurations with `url` in place of their Service, and has the CRDs convert there too.
pub async fn register(
    client: &Client,
    url: &WebhookUrl,
    ca: &str,
    configurations: Vec<Value>,
    crds: &[String],
) -> Result<()> {
    let all = async {
        for name in crds {
            point_conversion(client, url, ca, name).await.with_context(|| format!("cannot register the CRD {name}"))?;
        }
        for configuration in configurations {
            let configuration: DynamicObject = serde_json::from_value(configuration)?;
            let name = configuration.name_any();
            install(client, url, ca, configuration)
                .await
                .with_context(|| format!("cannot register the webhook configuration {name}"))?;
        }
        info!(url = url.join(""), "registered with the API server");
        Ok(())
    };
    tokio::time::timeout(TIME_LIMIT, all).await.context("the API server did not answer --register in time")?
}

fn cluster_wide(client: &Client, group: &str, kind: &str) -> Api<DynamicObject> {
    Api::all_with(client.clone(), &ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind)))
}

async fn point_conversion(client: &Client, url: &WebhookUrl, ca: &str, name: &str) -> Result<()> {
    let api = cluster_wide(client, "apiextensions.k8s.io", "CustomResourceDefinition");
    let Some(crd) = api.get_opt(name).await? else {
        bail!("it is not installed; run: proxgate crds | kubectl apply --server-side -f -")
    };
    let spec = &crd.data["spec"];
    if spec["versions"].as_array().is_none_or(|versions| versions.len() < 2) {
        return Ok(());
    }
    let mut target = client_config(url.join(CONVERT_PATH), ca, &spec["conversion"]["webhook"]["clientConfig"]);
    target["service"] = Value::Null;
    let patch = json!({
        // cert-manager would put its own CA back.
        "metadata": {"annotations": {INJECT_CA: null}},
        "spec": {"conversion": {
            "strategy": "Webhook",
            "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": target},
        }},
    });
    api.patch(name, &PatchParams::default(), &Patch::Merge(patch)).await?;
    Ok(())
}

/// Replaces rather than applies: a Service reference that another manager owns cannot stand beside a URL.
async fn install(client: &Client, url: &WebhookUrl, ca: &str, mut wanted: DynamicObject) -> Result<()> {
    let kind = &wanted.types.as_ref().context("it has no kind")?.kind;
    let api = cluster_wide(client, "admissionregistration.k8s.io", kind);
    let name = wanted.name_any();
    let stored = api.get_opt(&name).await?;
    let earlier = stored.as_ref().map_or(&Value::Null, |stored| &stored.data["webhooks"]);

    wanted.annotations_mut().remove(INJECT_CA);
    for (index, webhook) in wanted.data["webhooks"].as_array_mut().into_iter().flatten().enumerate() {
        let path = webhook["clientConfig"]["service"]["path"].as_str().context("a webhook has no path")?;
        webhook["clientConfig"] = client_config(url.join(path), ca, &earlier[index]["clientConfig"]);
    }
    match stored {
        None => api.create(&PostParams::default(), &wanted).await?,
        Some(stored) => {
            wanted.metadata.resource_version = stored.metadata.resource_version;
            api.replace(&name, &PostParams::default(), &wanted).await?
        }
    };
    Ok(())
}

/// The process that we replace may still be answering behind the same URL, so its CA stays trusted.
fn client_config(url: String, ca: &str, earlier: &Value) -> Value {
    let bundle = earlier["caBundle"].as_str().filter(|_| earlier["url"] == url).unwrap_or_default();
    let bundle = BASE64_STANDARD.decode(bundle).unwrap_or_default();
    json!({"url": url, "caBundle": BASE64_STANDARD.encode(with_previous(ca, &String::from_utf8_lossy(&bundle)))})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_the_urls_that_the_api_server_takes() {
        let url: WebhookUrl = "https://[::1]:9443/".parse().unwrap();
        assert_eq!((url.host(), url.join("/convert").as_str()), ("::1", "https://[::1]:9443/convert"));
        for text in ["http://gate.example", "gate.example:9443", "https://me@gate.example", "https://gate.example?x"] {
            assert!(text.parse::<WebhookUrl>().is_err(), "{text}");
        }
    }

    #[test]
    fn the_earlier_ca_stays_trusted_only_at_the_same_url() {
        let [old, new] = [(); 2].map(|()| issue(&[], 1).unwrap().ca);
        let earlier = client_config("https://a.example".into(), &old, &Value::Null);
        let bundle = |url: &str| client_config(url.into(), &new, &earlier)["caBundle"].clone();
        assert_eq!(bundle("https://a.example"), BASE64_STANDARD.encode(format!("{new}{old}")));
        assert_eq!(bundle("https://b.example"), BASE64_STANDARD.encode(&new));
    }
}
