//! proxgate as a child process.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use serde_json::json;

use crate::background::block_on;
use crate::control_plane::ControlPlane;
use crate::json::{items, merged, text, yaml_documents};
use crate::kube::{Kube, named};
use crate::pki;
use crate::process::{Process, free_port, tail};
use crate::wait::poll;

/// How to run `proxgate serve`.
#[derive(Clone)]
pub struct Launch {
    binary: PathBuf,
    arguments: Vec<OsString>,
    environment: Vec<(String, OsString)>,
    register: bool,
    administrator: bool,
}

impl Launch {
    pub fn new(binary: impl Into<PathBuf>) -> Self {
        Self {
            binary: binary.into(),
            arguments: Vec::new(),
            environment: Vec::new(),
            register: true,
            administrator: false,
        }
    }

    /// More arguments for `serve`.
    pub fn args(mut self, arguments: &[&str]) -> Self {
        self.arguments.extend(arguments.iter().map(OsString::from));
        self
    }

    /// Sets a variable, `KUBECONFIG` included.
    pub fn env(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.environment.push((name.into(), value.into()));
        self
    }

    /// Leaves the webhooks to whoever serves them now. Unless `--cert-dir` is given, it gets a throwaway certificate.
    pub fn unregistered(mut self) -> Self {
        self.register = false;
        self
    }

    /// Runs it as the administrator. Otherwise it has the ServiceAccount and the rights that `manifests/` gives it.
    pub fn as_administrator(mut self) -> Self {
        self.administrator = true;
        self
    }

    /// Installs what `proxgate crds` prints.
    pub fn install_crds(&self, plane: &ControlPlane) {
        let output = self.command().arg("crds").output().expect("cannot run proxgate");
        assert!(output.status.success(), "proxgate crds: {}", String::from_utf8_lossy(&output.stderr));
        plane.kube.install_crds(&yaml_documents(&String::from_utf8_lossy(&output.stdout)));
    }

    /// Starts it and waits until it is ready. Its CRDs are installed first if there is no ProxmoxCluster kind yet.
    pub fn start(mut self, plane: &ControlPlane) -> Proxgate {
        let crd = named("CustomResourceDefinition", "", "proxmoxclusters.infrastructure.cluster.x-k8s.io");
        if plane.kube.find(&crd).is_none() {
            self.install_crds(plane);
        }
        let (webhook_port, probe_port) = (free_port(), free_port());
        let (listen, probe_listen) = (format!("127.0.0.1:{webhook_port}"), format!("127.0.0.1:{probe_port}"));
        self = self.args(&["--listen", &listen, "--probe-listen", &probe_listen]);
        if self.register {
            self = self.args(&["--register", &format!("https://{listen}")]);
        } else if !self.arguments.iter().any(|argument| argument == "--cert-dir") {
            let folder = plane.folder().join(format!("certs-{webhook_port}"));
            write_certificate(&folder).expect("cannot write a certificate");
            self.arguments.extend(["--cert-dir".into(), folder.into()]);
        }
        let kubeconfig = if self.administrator { plane.kubeconfig().into() } else { self.service_account(plane) };
        self.environment.insert(0, ("KUBECONFIG".into(), kubeconfig.into()));

        let log = plane.folder().join(format!("proxgate-{webhook_port}.log"));
        let process = Mutex::new(self.serve(&log));
        let proxgate = Proxgate { launch: self, process, kube: plane.kube.clone(), log, webhook_port, probe_port };
        proxgate.wait_until_ready();
        proxgate
    }

    /// Applies the shipped RBAC for the chosen mode, and gives a kubeconfig.
    fn service_account(&self, plane: &ControlPlane) -> PathBuf {
        let is_guard = self.arguments.windows(2).any(|pair| pair == ["--mode", "guard"])
            || self.arguments.iter().any(|argument| argument == "--mode=guard");
        let role = if is_guard { "guard/rbac.yaml" } else { "provider/rbac.yaml" };
        for file in ["base/namespace.yaml", "base/rbac.yaml", role, "register.yaml"] {
            let path = crate::project_root().join("manifests").join(file);
            let manifest = std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
            for object in yaml_documents(&manifest) {
                plane.kube.apply(&object).ok();
            }
        }
        // RBAC reaches the authorizer through a watch. This right is granted last.
        let account = plane.kube.as_user("system:serviceaccount:proxgate-system:proxgate");
        poll("proxgate's RBAC to take effect", || {
            let reply = account.request(
                "GET",
                "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/proxgate",
                None,
            );
            if reply.code == 403 { Err(reply.to_string()) } else { Ok(()) }
        });
        plane.kubeconfig_for("proxgate-system", "proxgate")
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.binary);
        // The developer's own Proxmox must stay out of it.
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("PROXMOX_")) {
            command.env_remove(name);
        }
        command.envs(self.environment.iter().cloned());
        command
    }

    fn serve(&self, log: &Path) -> Process {
        Process::spawn(self.command().arg("serve").args(&self.arguments), log.to_owned())
    }
}

fn write_certificate(folder: &Path) -> std::io::Result<()> {
    let identity = pki::Authority::new("proxgate").issue("proxgate");
    std::fs::create_dir_all(folder)?;
    std::fs::write(folder.join("tls.crt"), identity.certificate.pem())?;
    std::fs::write(folder.join("tls.key"), identity.key.serialize_pem())
}

/// A running `proxgate serve`. Dropping it kills it; if the test has failed, the end of its log is printed.
pub struct Proxgate {
    launch: Launch,
    process: Mutex<Process>,
    kube: Kube,
    pub(crate) log: PathBuf,
    webhook_port: u16,
    probe_port: u16,
}

impl Proxgate {
    pub fn webhook_url(&self) -> String {
        format!("https://127.0.0.1:{}", self.webhook_port)
    }

    pub fn pid(&self) -> u32 {
        self.process.lock().id()
    }

    /// SIGKILL.
    pub fn kill(&self) {
        self.process.lock().kill();
    }

    /// SIGTERM; waits for the exit.
    pub fn terminate(&self) -> ExitStatus {
        self.process.lock().terminate()
    }

    /// How it ended, if it has.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.process.lock().exit_status()
    }

    /// Kills it if it runs, and starts it again with the same arguments and ports.
    pub fn restart(&self) {
        self.kill();
        *self.process.lock() = self.launch.serve(&self.log);
        self.wait_until_ready();
    }

    /// All that it has printed, across restarts.
    pub fn logs(&self) -> String {
        self.process.lock().log()
    }

    /// The status and body of a GET on the probe port. The status is 0 if nothing answers.
    pub fn probe(&self, path: &str) -> (u16, String) {
        send(pki::client(None).get(format!("http://127.0.0.1:{}{path}", self.probe_port)))
    }

    /// Sends `body` straight to the validating webhook, as the API server would. The status is 0 if nothing answers.
    pub fn review(&self, body: Vec<u8>) -> (u16, String) {
        let configuration = self.kube.get(&named("ValidatingWebhookConfiguration", "", "proxgate"));
        let client = &configuration["webhooks"][0]["clientConfig"];
        let ca = BASE64_STANDARD.decode(text(&client["caBundle"])).expect("a caBundle in base64");
        let request = pki::client(Some(&String::from_utf8_lossy(&ca))).post(text(&client["url"]));
        send(request.header("Content-Type", "application/json").body(body))
    }

    /// The sum of the samples of the metric `name` whose labels contain each of `labels`, such as `rule="pool-empty"`.
    pub fn metric(&self, name: &str, labels: &[&str]) -> f64 {
        let (_, page) = self.probe("/metrics");
        let samples =
            page.lines().filter_map(|line| line.strip_prefix(name)).filter(|rest| rest.starts_with(['{', ' ']));
        let wanted = samples.filter(|rest| labels.iter().all(|label| rest.contains(label)));
        wanted.filter_map(|rest| rest.rsplit(' ').next()?.parse::<f64>().ok()).sum()
    }

    fn wait_until_ready(&self) {
        poll("proxgate to be ready", || {
            self.process.lock().assert_running("proxgate");
            match self.probe("/readyz") {
                (200, _) if self.launch.register => self.webhooks_answer(),
                (200, _) => Ok(()),
                (code, body) => Err(format!("/readyz: {code} {body}\n{}", tail(&self.logs(), 20))),
            }
        });
    }

    /// The API server learns of webhooks through watches, so only a request can tell that it calls them.
    fn webhooks_answer(&self) -> Result<(), String> {
        // It breaks several rules, in case `--config` turns one off.
        let broken = json!({
            "spec": {
                "controlPlaneEndpoint": {"host": "not a host", "port": 6443},
                "ipv4Config": {"addresses": ["nonsense"], "prefix": 24, "gateway": "192.0.2.1"},
                "dnsServers": ["nonsense"],
            },
        });
        let mut cluster = merged(&named("ProxmoxCluster", "default", "lab-probe"), broken);
        let crd =
            self.kube.get(&named("CustomResourceDefinition", "", "proxmoxclusters.infrastructure.cluster.x-k8s.io"));
        if items(&crd["spec"]["versions"]).iter().any(|version| version["name"] == "v1alpha1") {
            // This way the request needs the conversion webhook too, if there is one.
            cluster["apiVersion"] = "infrastructure.cluster.x-k8s.io/v1alpha1".into();
        }
        let reply = self.kube.dry_run().create(&cluster);
        let rules = ["credentials-forbidden", "endpoint-invalid", "pool-address-invalid", "dns-server-invalid"];
        if rules.iter().any(|rule| reply.mentions(rule)) {
            Ok(())
        } else {
            Err(format!("no webhook was called: {reply}"))
        }
    }
}

fn send(request: reqwest::RequestBuilder) -> (u16, String) {
    let answer = block_on(async {
        let response = request.timeout(Duration::from_secs(30)).send().await?;
        reqwest::Result::Ok((response.status().as_u16(), response.text().await?))
    });
    answer.unwrap_or_else(|error| (0, format!("{error:?}")))
}

impl Drop for Proxgate {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the end of proxgate's log\n{}", tail(&self.logs(), 40));
        }
    }
}
