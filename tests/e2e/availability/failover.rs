//! The shipped install, with two replicas behind a Service, through a bad day.
//!
//! The API server reaches them by the Service's name, so it speaks HTTP/1.1 and checks that name, as in a real cluster.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::Arc;

use lab::{ControlPlane, Crds, Proxgate, StandIns, Workload, wait_for, wait_until};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::applies::Applies;
use super::{handshake, service};
use crate::shipping::{Checkout, client_configs, of_kind};
use crate::support;

const SERVICE_NAME: &str = "proxgate-webhook.proxgate-system.svc";

struct Install {
    replicas: Arc<[Proxgate; 2]>,
    plane: ControlPlane,
    checkout: Checkout,
    /// The pods' /etc/proxgate.
    volumes: TempDir,
    port: u16,
    ca: Vec<u8>,
}

impl Install {
    fn start() -> Self {
        let (plane, checkout) = (ControlPlane::start_with(Crds::Schemaless), Checkout::new());
        let (volumes, listener) = (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
        let port = listener.local_addr().unwrap().port();
        let tls = checkout.renew_certificate();
        let objects = apply_manifests(&plane, &checkout, port);

        let config = of_kind(&objects, "ConfigMap")["data"]["config.yaml"].as_str().unwrap();
        project(&volumes.path().join("config"), &[("config.yaml", config.into())]);
        project(&volumes.path().join("tls"), &pair(&tls));
        let arguments = &of_kind(&objects, "Deployment")["spec"]["template"]["spec"]["containers"][0]["args"];
        let mut launch = support::launch().unregistered();
        for argument in arguments.as_array().unwrap().iter().skip(1) {
            let argument = argument.as_str().unwrap().replace("/etc/proxgate", volumes.path().to_str().unwrap());
            launch = launch.args(&argument.splitn(2, '=').collect::<Vec<_>>());
        }
        let replicas = Arc::new([(); 2].map(|()| launch.clone().start(&plane)));
        service::start(listener, &replicas);
        Self { replicas, plane, checkout, volumes, port, ca: fs::read(tls.join("ca.crt")).unwrap() }
    }

    /// The replica that leads, and the other.
    fn leader(&self) -> (&Proxgate, &Proxgate) {
        let [first, second] = &*self.replicas;
        wait_for("a leader", || match (leads(first), leads(second)) {
            (true, false) => Some((first, second)),
            (false, true) => Some((second, first)),
            (false, false) => None,
            (true, true) => panic!("both replicas lead"),
        })
    }
}

fn leads(replica: &Proxgate) -> bool {
    replica.metric("proxgate_leader", &[]) == 1.0
}

/// Applies the install, but with its Service leading to `port` on loopback.
fn apply_manifests(plane: &ControlPlane, checkout: &Checkout, port: u16) -> Vec<Value> {
    let mut objects = checkout.build("resources: [../manifests/without-cert-manager]");
    for object in &mut objects {
        client_configs(object).into_iter().for_each(|config| config["service"]["port"] = port.into());
        match object["kind"].as_str() {
            Some("Service") => object["spec"] = json!({"type": "ExternalName", "externalName": "localhost"}),
            Some("CustomResourceDefinition") => {
                plane.kube.install_crds(std::slice::from_ref(object));
                continue;
            }
            _ => {}
        }
        plane.kube.apply(object).ok();
    }
    objects
}

fn pair(folder: &Path) -> [(&'static str, Vec<u8>); 2] {
    ["tls.crt", "tls.key"].map(|name| (name, fs::read(folder.join(name)).unwrap()))
}

/// Updates a volume as kubelet does: a new directory, a symlink renamed over `..data`, and the old directory removed.
fn project(volume: &Path, files: &[(&str, Vec<u8>)]) {
    let (data, fresh) = (volume.join("..data"), volume.join(format!("..{}", fastrand::u64(..))));
    fs::create_dir_all(&fresh).unwrap();
    files.iter().for_each(|(name, content)| fs::write(fresh.join(name), content).unwrap());
    let stale = fs::read_link(&data);
    symlink(&fresh, volume.join("..data_tmp")).unwrap();
    fs::rename(volume.join("..data_tmp"), &data).unwrap();
    match stale {
        Ok(stale) => fs::remove_dir_all(stale).unwrap(),
        Err(_) => files.iter().for_each(|(name, _)| symlink(data.join(name), volume.join(name)).unwrap()),
    }
}

/// One test, since each step would otherwise pay for an API server and an election of its own.
#[test]
fn no_review_is_wrongly_answered_and_no_vm_duplicated() {
    let install = Install::start();
    let stand_ins = StandIns::start(&install.plane.kube);
    let [applicant, tenant] =
        ["applicant", "tenant"].map(|name| Workload::new(&install.plane.kube, &stand_ins, name, ""));
    let applies = Applies::start(&applicant);
    tenant.provision_cluster(json!({}));
    tenant.create_deployment("workers", 0, json!({}));

    the_certificate_is_rotated(&install);
    applies.assert_undisturbed();

    scale_through(&tenant, 2, || the_leader_is_terminated(&install));
    applies.assert_undisturbed();

    // A request that is on its way to a process as it dies has no answer.
    scale_through(&tenant, 4, || the_leader_is_killed(&install));
    applies.assert_right();
    applies.assert_undisturbed();

    scale_through(&tenant, 6, || the_api_server_is_restarted(&install));
    applies.assert_right();
}

/// Lets `trouble` strike while a clone is in flight, and asserts that each machine ends up with one VM.
fn scale_through(tenant: &Workload, replicas: usize, trouble: impl FnOnce()) {
    let before = tenant.pve.state().clones().len();
    tenant.pve.state().hold_tasks = true;
    tenant.kube.patch(&tenant.named("MachineDeployment", "workers"), json!({"spec": {"replicas": replicas}})).ok();
    wait_until("a clone to begin", || tenant.pve.state().clones().len() > before);
    trouble();
    tenant.pve.state().hold_tasks = false;

    let machines = tenant.wait_machines(replicas);
    let mut claimed: Vec<_> =
        machines.iter().map(|machine| machine["spec"]["virtualMachineID"].as_u64().unwrap()).collect();
    claimed.sort_unstable();
    assert_eq!(claimed, tenant.pve.state().clones().into_keys().map(u64::from).collect::<Vec<_>>());
}

fn the_certificate_is_rotated(install: &Install) {
    let volume = install.volumes.path().join("tls");
    let [_, old_key] = pair(&volume);
    let renewed = install.checkout.renew_certificate();
    let new_ca = fs::read(renewed.join("ca.crt")).unwrap();
    apply_manifests(&install.plane, &install.checkout, install.port);

    let [new_certificate, _] = pair(&renewed);
    project(&volume, &[new_certificate, old_key]);
    for replica in &*install.replicas {
        wait_until("the half-written pair to be noticed", || replica.logs().contains("not a usable pair"));
        handshake(replica, &install.ca, SERVICE_NAME).unwrap();
        assert!(handshake(replica, &new_ca, SERVICE_NAME).is_err());
    }

    project(&volume, &pair(&renewed));
    for replica in &*install.replicas {
        wait_until("the new certificate to be served", || handshake(replica, &new_ca, SERVICE_NAME).is_ok());
    }
}

fn the_leader_is_terminated(install: &Install) {
    let (leader, other) = install.leader();
    assert!(leader.terminate().success());
    assert!(leader.logs().contains("released the Lease"));
    wait_until("the other replica to lead", || leads(other));
    leader.restart();
}

fn the_leader_is_killed(install: &Install) {
    let (leader, _) = install.leader();
    leader.restart();
    install.leader();
}

fn the_api_server_is_restarted(install: &Install) {
    let (leader, _) = install.leader();
    install.plane.stop_api_server();
    wait_until("the leader to step down by itself", || !leads(leader));
    for replica in &*install.replicas {
        assert_eq!(replica.probe("/readyz").0, 200);
    }
    install.plane.restart_api_server();
    install.leader();
}
