//! A real etcd member for each control plane machine, so that the control plane controller meets a real quorum.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::process::Command;

use lab::pki::Authority;
use lab::{Output, Process, Scratch, free_port, poll};

use crate::programs::{beside_etcd, run};

pub struct Etcd {
    members: BTreeMap<String, Member>,
    folder: Scratch,
}

struct Member {
    process: Process,
    /// Without TLS, for etcdctl.
    url: String,
}

impl Etcd {
    pub fn new(authority: &Authority) -> Self {
        let (folder, serving) = (Scratch::new(), authority.issue("etcd"));
        folder.write("ca.crt", &authority.pem());
        folder.write("server.crt", &serving.certificate.pem());
        folder.write("server.key", &serving.key.serialize_pem());
        Self { members: BTreeMap::new(), folder }
    }

    /// Starts a member, which founds the cluster or joins it, and gives its address for clients.
    pub fn join(&mut self, name: &str) -> SocketAddr {
        let address = SocketAddr::from(([127, 0, 0, 1], free_port()));
        let [url, peer] = [free_port(), free_port()].map(|port| format!("http://127.0.0.1:{port}"));
        // A member ends when it is removed.
        self.members.retain(|_, member| member.process.exit_status().is_none());
        let (cluster, state) = match self.members.values().next() {
            None => (format!("{name}={peer}"), "new"),
            Some(member) => {
                let added = etcdctl(&member.url, &["member", "add", name, "--peer-urls", &peer]).ok();
                let cluster = added.lines().find_map(|line| line.strip_prefix("ETCD_INITIAL_CLUSTER="));
                (cluster.expect("the members").trim_matches('"').to_owned(), "existing")
            }
        };

        let mut etcd = Command::new(lab::tools::etcd());
        etcd.current_dir(self.folder.path()).args(["--name", name, "--unsafe-no-fsync", "--enable-grpc-gateway=false"]);
        etcd.args(["--initial-cluster", &cluster, "--initial-cluster-state", state]);
        etcd.args(["--listen-peer-urls", &peer, "--initial-advertise-peer-urls", &peer]);
        etcd.args(["--listen-client-urls", &format!("https://{address},{url}"), "--advertise-client-urls", &url]);
        etcd.args([
            "--cert-file=server.crt",
            "--key-file=server.key",
            "--trusted-ca-file=ca.crt",
            "--client-cert-auth",
        ]);
        // The check refuses a new member until the others have known each other for five seconds.
        etcd.arg("--strict-reconfig-check=false");
        let mut process = Process::spawn(&mut etcd, self.folder.path().join(format!("etcd-{name}.log")));
        poll(&format!("the etcd member {name}"), || {
            process.assert_running("etcd");
            let health = etcdctl(&url, &["endpoint", "health"]);
            if health.success { Ok(()) } else { Err(health.to_string()) }
        });
        self.members.insert(name.into(), Member { process, url });
        address
    }

    pub fn stop(&mut self, name: &str) {
        self.members.remove(name);
    }
}

fn etcdctl(url: &str, arguments: &[&str]) -> Output {
    run(Command::new(beside_etcd("etcdctl")).args(["--endpoints", url, "--command-timeout=60s"]).args(arguments))
}
