//! `proxgate plan` against what the reconcilers then do, and `proxgate status`.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use lab::{Workload, condition, items, merged, name, text, wait_until};
use serde_json::{Value, json};

use crate::support::{BINARY, site, workload};

/// How many machines each group has on each node.
type Spread = BTreeMap<(String, String), usize>;

/// The exit status, and all that it printed.
fn run(kubeconfig: &Path, arguments: &[&str]) -> (i32, String) {
    let mut command = Command::new(BINARY);
    let output = command.args(arguments).env("KUBECONFIG", kubeconfig).env_remove("PROXMOX_URL").output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[track_caller]
fn as_json(kubeconfig: &Path, arguments: &[&str], status: i32) -> Value {
    let (found, printed) = run(kubeconfig, &[arguments, &["--output", "json"]].concat());
    assert_eq!(found, status, "{printed}");
    serde_json::from_str(&printed).unwrap_or_else(|_| panic!("no JSON: {printed}"))
}

#[track_caller]
fn plan(w: &Workload, objects: &[Value], status: i32) -> Value {
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string();
    let file = site().plane.write_file(&format!("plan-{}.json", w.namespace), &list);
    as_json(site().plane.kubeconfig(), &["plan", "--live", file.to_str().unwrap()], status)
}

fn tally(places: impl Iterator<Item = (String, String)>) -> Spread {
    let mut spread = Spread::new();
    places.for_each(|place| *spread.entry(place).or_default() += 1);
    spread
}

fn planned(plan: &Value) -> Spread {
    tally(items(&plan["machines"]).iter().map(|it| (text(&it["group"]).into(), text(&it["node"]).into())))
}

/// As Proxmox has it. A VM's name starts with its group's.
fn built(pve: &lab::Proxmox) -> Spread {
    tally(pve.state().clones().into_values().map(|vm| (vm.name().split('-').next().unwrap().into(), vm.node)))
}

fn changes(plan: &Value) -> Vec<String> {
    items(&plan["groups"]).iter().map(|it| format!("{} {}", text(&it["name"]), text(&it["change"]))).collect()
}

fn wait_settled(w: &Workload, count: usize) {
    w.wait_all("ProxmoxMachine", count, &|machine| condition(machine, "BootstrapDataRemoved")["status"] == "True");
}

#[test]
fn what_is_planned_is_what_is_built_scaled_and_migrated() {
    let w = workload();
    let (region, pve) = w.create_region("east");
    // pve2 has room for one worker only, and pve3 is the emptiest.
    pve.state().node("pve1").memory = 64 << 30;
    pve.state().node("pve2").memory = 16 << 30;
    let cluster = json!({"credentialsRef": null, "region": region, "allowedNodes": ["pve1", "pve2", "pve3"]});
    let (small, large) = (json!({"memoryMiB": 2048}), json!({"memoryMiB": 8192}));
    let reference =
        json!({"apiGroup": "infrastructure.cluster.x-k8s.io", "kind": "ProxmoxMachineTemplate", "name": "control"});
    let plane =
        json!({"replicas": 3, "version": "v1.34.3", "machineTemplate": {"spec": {"infrastructureRef": reference}}});
    let workers = |replicas: u32| w.deployment("workers", json!({"replicas": replicas}));
    let objects = [
        w.capi_cluster(json!({})),
        w.cluster(cluster.clone()),
        w.template("control", small.clone()),
        w.object("KubeadmControlPlane", "control", plane),
        w.template("workers", large.clone()),
        workers(4),
    ];
    let first = plan(&w, &objects, 0);
    assert_eq!(changes(&first), ["control create", "workers create"]);
    assert!(w.list("ProxmoxCluster").is_empty() && !pve.calls().iter().any(|call| call.is_write()));
    w.provision_cluster(cluster);
    w.create_control_plane(3, small);
    w.create_deployment("workers", 4, large.clone());
    wait_settled(&w, 7);
    assert_eq!(built(&pve), planned(&first));

    let scaled = plan(&w, &[workers(6)], 0);
    assert_eq!(changes(&scaled), ["control none", "workers scale"]);
    let staying = items(&scaled["machines"]).iter().filter(|it| it["action"] == "stay");
    let mut staying: Vec<_> = staying.map(|it| text(&it["name"])).collect();
    staying.sort_unstable();
    assert_eq!(staying, w.list("ProxmoxMachine").iter().map(name).collect::<Vec<_>>());
    assert_eq!(scaled["pools"][0]["addresses"], json!({"used": 7, "after": 9, "total": 200}));
    w.kube.patch(&workers(6), json!({"spec": {"replicas": 6}})).ok();
    wait_settled(&w, 9);
    assert_eq!(built(&pve), planned(&scaled));
    assert_eq!(planned(&scaled)[&("workers".into(), "pve2".into())], 1);

    let renamed = merged(&workers(6), json!({"spec": {"template": {"spec": {"infrastructureRef": {"name": "next"}}}}}));
    let rolled = plan(&w, &[w.template("next", large), renamed.clone()], 0);
    assert_eq!(
        (changes(&rolled), items(&rolled["deleted"]).len()),
        (vec!["control none".into(), "workers roll".into()], 6)
    );
    let huge = plan(&w, &[w.template("next", json!({"memoryMiB": 300 * 1024})), renamed], 1);
    assert_eq!(items(&huge["machines"]).last().unwrap()["reason"], "NoNodeFits");

    let window = w.object(
        "ProxmoxMaintenance",
        &w.namespace,
        json!({"region": region, "nodes": ["pve2"], "strategy": "Migrate"}),
    );
    let drained = plan(&w, std::slice::from_ref(&window), 0);
    assert_eq!(items(&drained["maintenances"][0]["moves"]).len(), 2, "{drained:#}");
    assert!(drained["groups"][0]["quorumLostWith"].is_string(), "{drained:#}");
    w.kube.wait_condition(&w.kube.create(&window).ok(), "Drained", "True");
    assert_eq!(built(&pve), planned(&drained));
}

#[test]
fn status_tells_an_operator_and_a_tenant_what_is_stuck_with_or_without_proxmox() {
    let (w, admin) = (workload(), site().plane.kubeconfig());
    let (region, pve) = w.create_region("east");
    let zone = json!({"zone": "rack", "nodes": ["pve2"], "dnsServers": [w.ip(2)]});
    w.provision_cluster(json!({"credentialsRef": null, "region": region, "zoneConfig": [zone]}));
    w.create_deployment("workers", 2, json!({"memoryMiB": 300 * 1024, "allowedZones": ["rack"]}));
    let reasons =
        || w.list("ProxmoxMachine").iter().map(|it| condition(it, "Ready")["reason"].clone()).collect::<Vec<_>>();
    wait_until("one machine with a place", || {
        ["Provisioned", "NoNodeFits"].iter().all(|it| reasons().contains(&json!(it)))
    });
    wait_until("its Node", || w.list("Machine").iter().any(|it| it["status"]["nodeRef"].is_object()));

    let machines = |status: &Value| {
        let mut all = items(&status["clusters"][0]["groups"][0]["machines"]).to_vec();
        all.sort_by_key(|it| it["state"].to_string());
        let [running, stuck] = &all[..] else { panic!("not two machines: {status:#}") };
        let place = json!([running["state"], running["region"], running["zone"], running["node"]]);
        assert_eq!(place, json!(["ready", region, "rack", "pve2"]));
        assert!(running["vmID"].is_number() && text(&running["addresses"][0]).starts_with(&w.subnet), "{running}");
        assert!(
            stuck["state"] == "stuck" && text(&stuck["message"]).contains("memory") && stuck["remedy"].is_string(),
            "{stuck}"
        );
        text(&running["addresses"][0]).to_owned()
    };
    let own = ["status", "demo", "--namespace", &w.namespace];
    let status = as_json(admin, &own, 0);
    let address = machines(&status);
    assert_eq!(status["nodes"][1]["memoryMiB"], json!({"used": 300 * 1024, "total": 512 * 1024}));
    let wide = site().plane.kubectl(&["get", "proxmoxmachines", "-o", "wide", "-n", &w.namespace], "").ok();
    let columns = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(wide.lines().any(|line| columns(line).contains(&format!("{region} rack {address}"))), "{wide}");
    let (code, printed) = run(admin, &["status", "dmeo", "--namespace", &w.namespace]);
    assert!(code == 2 && printed.contains("did you mean \"demo\""), "{printed}");

    let tenant = site().plane.kubeconfig_for(&w.namespace, "tenant");
    let (code, printed) = run(&tenant, &["status"]);
    assert!(code == 2 && printed.contains("you may not list proxmoxmachines"), "{printed}");
    let rule = json!({"apiGroups": ["infrastructure.cluster.x-k8s.io", "cluster.x-k8s.io"], "resources": ["*"], "verbs": ["list"]});
    w.kube.create(&merged(&w.named("Role", "tenant"), json!({"rules": [rule]}))).ok();
    let binding = json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "tenant"},
        "subjects": [{"kind": "ServiceAccount", "name": "tenant", "namespace": w.namespace}],
    });
    w.kube.create(&merged(&w.named("RoleBinding", "tenant"), binding)).ok();
    wait_until("the tenant's rights", || run(&tenant, &["status"]).0 == 0);
    let status = as_json(&tenant, &["status"], 0);
    machines(&status);
    assert_eq!((items(&status["clusters"]).len(), items(&status["nodes"]).len()), (1, 0));
    assert!(text(&status["proxmoxes"][0]["error"]).starts_with("you may not read region"), "{status:#}");

    pve.set_down(true);
    let (code, printed) = run(admin, &own);
    assert!(
        code == 0 && printed.contains(&address) && printed.contains("are not shown: Proxmox is unreachable"),
        "{printed}"
    );
    assert!(!printed.contains('\x1b') && printed.lines().all(|line| line.len() <= 100), "{printed}");
}
