//! `serve --standalone`, over HTTPS and with no Kubernetes.

use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use serde_json::Value;

use super::{Run, check, cluster, endpoint_in_pool};
use crate::support::BINARY;

struct Service {
    process: Child,
    client: reqwest::Client,
    url: String,
}

impl Service {
    async fn start(folder: &Path) -> Service {
        assert_eq!(Run::of(&["certs", ".", "--host", "127.0.0.1"], folder, b"").status, 0);
        let [listen, probe] = [(); 2].map(|()| format!("127.0.0.1:{}", lab::free_port()));
        let process = Command::new(BINARY)
            .args(["serve", "--standalone", "--listen", &listen, "--probe-listen", &probe, "--cert-dir"])
            .arg(folder)
            .env("KUBECONFIG", folder.join("absent"))
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let ca = reqwest::Certificate::from_pem(&std::fs::read(folder.join("ca.crt")).unwrap()).unwrap();
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([ca]).build().unwrap();
        let mut service = Service { process, client, url: format!("https://{listen}/v1") };
        let start = Instant::now();
        while service.client.get(format!("http://{probe}/readyz")).send().await.is_err() {
            assert!(
                service.process.try_wait().unwrap().is_none() && start.elapsed() < lab::PATIENCE,
                "it did not start"
            );
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
        service
    }

    async fn post(&self, body: &str) -> (u16, Value) {
        let response = self.client.post(format!("{}/check", self.url)).body(body.to_owned()).send().await.unwrap();
        (response.status().as_u16(), response.json().await.unwrap())
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}

#[tokio::test]
async fn the_service_answers_as_check_does_and_as_its_openapi_document_says() {
    let folder = tempfile::tempdir().unwrap();
    let service = Service::start(folder.path()).await;
    let response = service.client.get(format!("{}/openapi.json", service.url)).send().await.unwrap();
    let mut document: Value = response.json().await.unwrap();
    document["$ref"] = "#/components/schemas/Report".into();
    let documented = jsonschema::draft202012::new(&document).unwrap();

    // Were anything kept between requests, `b` would clash with the `a` before it.
    for (body, status) in [(endpoint_in_pool(), 200), (cluster("b", "10.0.0"), 200), ("a: [".into(), 400)] {
        let printed = check(&[], &body).stdout.replace("<stdin>", "<request>");
        let answer = service.post(&body).await;
        assert_eq!(answer, (status, serde_json::from_str(&printed).unwrap()));
        assert!(documented.is_valid(&answer.1), "{}", answer.1);
    }
    let (status, report) = service.post("").await;
    assert_eq!((status, &report["findings"][0]["message"]), (400, &"the request has no body".into()));

    // More than are judged at once: the others wait their turn.
    let body = endpoint_in_pool();
    for (status, report) in futures::future::join_all((0..24).map(|_| service.post(&body))).await {
        assert_eq!((status, &report["findings"][0]["rule"]), (200, &"endpoint-in-pool".into()));
    }
}
