//! A Deployment's container as a child process, with its arguments, volumes, ServiceAccount and Service.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use base64::prelude::*;
use lab::background::Task;
use lab::{ControlPlane, Process, free_port, items, name, named, namespace, poll, tail, text};
use serde_json::Value;
use tokio::net::{TcpListener, TcpStream};

use crate::programs::{PROXGATE, cluster_api};

pub struct Pod {
    pub name: String,
    pub process: Process,
    probe_port: u16,
    _service: Task,
}

impl Pod {
    pub fn start(plane: &ControlPlane, deployment: &Value) -> Self {
        let (name, namespace, spec) =
            (name(deployment), namespace(deployment), &deployment["spec"]["template"]["spec"]);
        let (webhook_port, probe_port) = (free_port(), free_port());
        let root = plane.folder().join(name);
        let mut arguments: Vec<String> = serde_json::from_value(spec["containers"][0]["args"].clone()).unwrap();
        for mount in items(&spec["containers"][0]["volumeMounts"]) {
            let path = text(&mount["mountPath"]);
            let folder = format!("{}{path}", root.display());
            let volume = items(&spec["volumes"]).iter().find(|volume| volume["name"] == mount["name"]).unwrap();
            write_volume(plane, namespace, volume, Path::new(&folder));
            arguments.iter_mut().for_each(|argument| *argument = argument.replace(path, &folder));
        }

        let mut command = Command::new(program(name));
        command
            .env_clear()
            .env("GOGC", "400")
            .env("KUBECONFIG", plane.kubeconfig_for(namespace, text(&spec["serviceAccountName"])));
        if name == "proxgate" {
            command.args(arguments);
            command
                .args([format!("--listen=127.0.0.1:{webhook_port}"), format!("--probe-listen=127.0.0.1:{probe_port}")]);
        } else {
            // Outside a cluster, these cannot tell in which namespace to hold their Lease.
            command.args(arguments).args(["--leader-elect=false", "--diagnostics-address=0"]);
            command.args([format!("--webhook-port={webhook_port}"), format!("--health-addr=127.0.0.1:{probe_port}")]);
            command.arg("--webhook-cert-dir").arg(root.join("tmp/k8s-webhook-server/serving-certs"));
        }
        let process = Process::spawn(&mut command, plane.folder().join(format!("{name}.log")));

        let services = plane.kube.list("Service", namespace);
        let service = services.iter().find(|service| service["spec"]["ports"][0]["port"] == 443).expect("a Service");
        let listener = std::net::TcpListener::bind((text(&service["spec"]["clusterIP"]), 443)).unwrap();
        Self { name: name.into(), process, probe_port, _service: Task::spawn(forward(listener, webhook_port)) }
    }

    pub fn wait_until_ready(&mut self) {
        let ask = |port| {
            let (mut stream, mut answer) = (std::net::TcpStream::connect(("127.0.0.1", port))?, String::new());
            stream.write_all(b"GET /readyz HTTP/1.0\r\n\r\n")?;
            stream.read_to_string(&mut answer).map(|_| answer)
        };
        poll(&format!("{} to be ready", self.name), || {
            self.process.assert_running(&self.name);
            match ask(self.probe_port) {
                Ok(answer) if answer.split(' ').nth(1) == Some("200") => Ok(()),
                answer => Err(format!("{answer:?}\n{}", tail(&self.process.log(), 20))),
            }
        });
    }
}

fn program(deployment: &str) -> PathBuf {
    match deployment {
        "proxgate" => PROXGATE.into(),
        "capi-controller-manager" => cluster_api("core/cluster-api"),
        "capi-kubeadm-bootstrap-controller-manager" => cluster_api("bootstrap/kubeadm"),
        "capi-kubeadm-control-plane-controller-manager" => cluster_api("control-plane/kubeadm"),
        _ => panic!("the lab has no program for the Deployment {deployment}"),
    }
}

fn write_volume(plane: &ControlPlane, namespace: &str, volume: &Value, folder: &Path) {
    let source = match volume["secret"]["secretName"].as_str() {
        Some(secret) => named("Secret", namespace, secret),
        None => named("ConfigMap", namespace, text(&volume["configMap"]["name"])),
    };
    std::fs::create_dir_all(folder).unwrap();
    for (file, content) in plane.kube.get(&source)["data"].as_object().unwrap() {
        let content = text(content);
        let bytes = if source["kind"] == "Secret" { BASE64_STANDARD.decode(content).unwrap() } else { content.into() };
        std::fs::write(folder.join(file), bytes).unwrap();
    }
}

async fn forward(listener: std::net::TcpListener, port: u16) {
    listener.set_nonblocking(true).unwrap();
    let listener = TcpListener::from_std(listener).unwrap();
    while let Ok((mut client, _)) = listener.accept().await {
        tokio::spawn(async move {
            let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
            client.set_nodelay(true).and(server.set_nodelay(true))?;
            tokio::io::copy_bidirectional(&mut client, &mut server).await
        });
    }
}
