use std::io::{BufRead, BufReader};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Command, Stdio};

use lab::{ControlPlane, Crds, merged, named, wait_until};
use serde_json::json;

#[test]
fn the_api_server_enforces_rbac_and_keeps_its_objects_over_a_restart() {
    let plane = ControlPlane::start_with(Crds::Absent);
    let map = merged(&named("ConfigMap", "default", "notes"), json!({"data": {"a": "1"}}));
    plane.kube.dry_run().create(&map).ok();
    assert_eq!(plane.kube.find(&map), None);
    assert_eq!(plane.kube.as_user("nobody").create(&map).code, 403);
    plane.kube.apply(&map).ok();

    plane.restart_api_server();
    assert_eq!(plane.kubectl(&["get", "configmap", "notes", "-o", "jsonpath={.data.a}"], "").ok(), "1");
    let kubeconfig = plane.kubeconfig_for("default", "robot");
    let refusal = plane.kubectl(&["--kubeconfig", &kubeconfig.to_string_lossy(), "get", "configmaps"], "");
    assert!(refusal.stderr.contains(r#""system:serviceaccount:default:robot" cannot list"#), "{refusal}");
}

/// Runs itself a second time, as the victim.
#[test]
fn servers_and_files_go_when_the_test_process_is_killed() {
    if std::env::var_os("LAB_VICTIM").is_some() {
        let plane = ControlPlane::start_with(Crds::Absent);
        println!("\nkubeconfig {}", plane.kubeconfig().display());
        std::io::stdin().read_line(&mut String::new()).unwrap();
        return;
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["servers_and_files_go", "--nocapture"]).env("LAB_VICTIM", "1").env_remove("LAB_KEEP");
    let mut victim = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(victim.stdout.take().unwrap()).lines().map_while(Result::ok);
    let kubeconfig = lines.find_map(|line| line.strip_prefix("kubeconfig ").map(String::from)).unwrap();
    let config = lab::yaml(&std::fs::read_to_string(&kubeconfig).unwrap());
    let address = config["clusters"][0]["cluster"]["server"].as_str().unwrap().trim_start_matches("https://");
    TcpStream::connect(address).unwrap();

    victim.kill().unwrap();
    victim.wait().unwrap();
    wait_until("the API server to die", || TcpStream::connect(address).is_err());
    wait_until("its folder to go", || !Path::new(&kubeconfig).exists());
}
