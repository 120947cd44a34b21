use std::sync::{Arc, Mutex};

use lab::proxmox::{AUDIT, Effect, Fault, Moment, SECRET, State, Token};
use lab::{Workload, condition, wait_for, wait_until};
use serde_json::{Value, json};

use super::{NODES, cluster_in_a_region, maintenance, message, nudge, vms_on, wait_offered, wait_settled, zone};
use crate::support::{launch, site, workload};

/// A denial that cannot be confirmed with Proxmox within 2 s is only a warning, as can happen on a busy machine.
#[track_caller]
fn refusal_of(w: &Workload, window: &Value, field: &str) -> String {
    let reply = wait_for("a denial", || Some(w.kube.dry_run().create(window)).filter(|reply| !reply.is_ok()));
    reply.denied("maintenance-unsafe", field)
}

#[test]
fn a_cordon_closes_its_nodes_to_machines_of_any_credentials() {
    let w = workload();
    let spec = json!({"credentialsRef": {"name": "proxmox", "namespace": w.namespace}});
    w.kube.create(&w.object("ProxmoxRegion", &w.namespace, spec)).ok();
    let other_door = w.pve.endpoint_on("pve2");
    w.kube.create(&other_door.secret(&w.namespace, "tenant")).ok();
    w.provision_cluster(json!({"credentialsRef": {"name": "tenant"}, "allowedNodes": ["pve1"]}));
    w.create_machine("before", json!({}));
    w.wait_machines(1);

    let window = |strategy, node| maintenance(&w, &w.namespace, json!({"strategy": strategy, "nodes": [node]}));
    let refusal = |strategy| refusal_of(&w, &window(strategy, "pve1"), "spec.strategy");
    assert!(refusal("Migrate").contains("nowhere to go"));
    assert!(refusal("Replace").contains("nothing would replace it"));
    assert!(refusal("Abandon").contains("does not answer"));
    assert!(refusal_of(&w, &window("Cordon", "pve11"), "spec.nodes[0]").contains("did you mean"));

    let cordon = w.kube.create(&window("Cordon", "pve1")).ok();
    assert_eq!(w.kube.wait_condition(&cordon, "Drained", "Cordoned")["status"]["remaining"], 1);
    let during = w.create_machine("during", json!({}));
    w.kube.wait(&during, "the cordon in its condition", |it| message(it, "Ready").contains("ProxmoxMaintenance"));
    w.delete_machine("before");
    w.kube.wait_condition(&cordon, "Drained", "True");
    assert!(vms_on(&w.pve, "").is_empty());
    w.kube.delete(&cordon).ok();
    w.wait_machines(1);
    assert_eq!(vms_on(&w.pve, "pve1"), ["during"]);
}

#[test]
fn a_new_process_counts_the_machines_that_the_regions_token_cannot_see() {
    let (w, gate) = site().workload_with_reconciler(launch());
    w.provision_cluster(json!({}));
    w.create_machine("hidden", json!({}));
    w.wait_machines(1);
    w.kube.patch(&w.named("Cluster", Workload::CLUSTER), json!({"spec": {"paused": true}})).ok();
    gate.restart();

    let (other_door, narrow) = (w.pve.endpoint_on("pve2"), "capi@pve!narrow");
    w.pve.state().tokens.insert(narrow.into(), Token::new(SECRET).grant("/nodes", AUDIT));
    w.kube
        .create(&lab::merged(&other_door.secret(&w.namespace, "narrow"), json!({"stringData": {"token": narrow}})))
        .ok();
    let spec = json!({"credentialsRef": {"name": "narrow", "namespace": w.namespace}});
    w.kube.create(&w.object("ProxmoxRegion", &w.namespace, spec)).ok();
    let window = w.kube.create(&maintenance(&w, &w.namespace, json!({"strategy": "Cordon"}))).ok();
    let status = &w.kube.wait(&window, "a count", |window| window["status"]["remaining"].is_number())["status"];
    assert_eq!(status["remaining"], 1, "{status}");
}

#[test]
fn a_zone_closes_once_it_is_known_which_proxmox_a_maintenance_is_about() {
    let w = workload();
    let on = |zone, node| json!({"zone": zone, "nodes": [node], "dnsServers": [w.ip(2)]});
    let spec = json!({"credentialsRef": {"name": "late", "namespace": w.namespace}});
    let region = w.kube.create(&w.object("ProxmoxRegion", &w.namespace, spec)).ok();
    w.kube.create(&maintenance(&w, &w.namespace, json!({"strategy": "Cordon", "nodes": ["pve1"]}))).ok();
    w.provision_cluster(json!({"zoneConfig": [on("a", "pve1"), on("b", "pve2")]}));
    wait_offered(&w, &["a", "b"]);
    // By the end of this, no pass is pending that would notice the maintenance by chance.
    workload().provision_cluster(json!({}));

    let other_door = w.pve.endpoint_on("pve2");
    w.kube.create(&other_door.secret(&w.namespace, "late")).ok();
    nudge(&w, &region);
    wait_offered(&w, &["b"]);
}

#[test]
fn migration_keeps_to_max_unavailable_across_a_restart() {
    let (w, gate) = site().workload_with_reconciler(launch());
    let (region, pve) = w.create_region("east");
    let cluster = w.provision_cluster(json!({"credentialsRef": null, "region": region, "allowedNodes": ["pve1"]}));
    w.create_deployment("md", 4, json!({}));
    wait_settled(&w, 4);
    w.kube.patch(&cluster, json!({"spec": {"allowedNodes": NODES}})).ok();

    let window = maintenance(&w, &region, json!({"strategy": "Migrate", "nodes": ["pve1"], "maxUnavailable": 2}));
    let plan =
        wait_for("a plan", || Some(w.kube.dry_run().create(&window)).filter(|it| it.to_string().contains("to pve")));
    plan.warned("maintenance-plan");
    assert!(!plan.mentions("maintenance-unsafe"), "{plan}");
    let sent_to = |node: &str| {
        plan.warnings.iter().filter(|it| it.contains(&format!("from pve1 to {node} (ProxmoxMachine"))).count()
    };
    assert_eq!((sent_to("pve2"), sent_to("pve3")), (2, 2), "{plan}");

    pve.state().hold_tasks = true;
    let window = w.kube.create(&window).ok();
    wait_until("two migrations", || {
        pve.calls_to("POST /migrate").iter().filter(|call| call.status == 200).count() == 2
    });
    gate.kill();
    w.kube.patch_status(&window, json!({"conditions": null, "remaining": null})).ok();
    gate.restart();
    let waiting = w.kube.wait_condition(&window, "Drained", "Migrating");
    assert_eq!(message(&waiting, "Drained").matches("waits for its turn").count(), 2, "{}", waiting["status"]);
    assert_eq!(pve.calls_to("POST /migrate").len(), 2);

    pve.state().hold_tasks = false;
    assert_eq!(w.kube.wait_condition(&window, "Drained", "True")["status"]["remaining"], 0);
    assert_eq!(NODES.map(|node| vms_on(&pve, node).len()), [0, 2, 2]);
    assert!(pve.state().clones().values().all(|vm| vm.running && vm.boots == 1));
    assert_eq!(pve.calls_to("POST /migrate").len(), 4);
    assert!(pve.calls_to("WRITE /qemu/100/").is_empty(), "the stranger's VM was touched");
}

#[test]
fn a_vm_with_a_passed_through_device_is_not_planned_to_migrate() {
    let w = workload();
    let (region, pve) = cluster_in_a_region(&w);
    w.create_machine("gpu", json!({}));
    wait_settled(&w, 1);
    let (vmid, vm) = pve.state().clones().pop_first().unwrap();
    pve.state().vm(vmid).config.insert("hostpci0".into(), "0000:03:00.0".into());

    let mut window = maintenance(&w, &region, json!({"strategy": "Migrate", "nodes": [vm.node]}));
    assert!(refusal_of(&w, &window, "spec.strategy").contains("hostpci0"));
    window["metadata"]["annotations"] = json!({"proxgate.cluster.x-k8s.io/waive": "maintenance-unsafe"});
    let stuck = w.kube.wait_condition(&w.kube.create(&window).ok(), "Drained", "NotMigratable");
    assert!(message(&stuck, "Drained").contains("hostpci0 ties it to its node; use Replace"), "{}", stuck["status"]);
}

#[test]
fn a_migration_needs_the_bridge_of_a_nic_kept_from_the_template_unless_that_is_waived() {
    let w = workload();
    let (region, pve) = w.create_region("east");
    {
        let mut state = pve.state();
        state.node("pve1").bridges.insert("vmbr5".into());
        state.node("pve2").unlisted_bridges.insert("vmbr5".into());
        state.vm(9000).config.insert("net0".into(), "virtio=BC:24:11:00:00:01,bridge=vmbr5".into());
    }
    w.provision_cluster(json!({"credentialsRef": null, "region": region, "allowedNodes": ["pve1", "pve2"]}));
    let machine = w.create_machine("web", json!({"network": {"networkDevices": []}}));
    wait_settled(&w, 1);

    let window = maintenance(&w, &region, json!({"strategy": "Migrate", "nodes": ["pve1"]}));
    assert!(refusal_of(&w, &window, "spec.strategy").contains("pve2: has no bridge vmbr5"));
    let waiver = json!({"metadata": {"annotations": {"proxgate.cluster.x-k8s.io/waive": "bridge-not-found"}}});
    w.kube.patch(&machine, waiver).ok();
    let window = wait_for("the waiver to count", || Some(w.kube.create(&window)).filter(|reply| reply.is_ok())).ok();
    w.kube.wait_condition(&window, "Drained", "True");
    assert_eq!(vms_on(&pve, "pve2"), ["web"]);
}

#[test]
fn a_mistyped_region_gets_no_plan() {
    let w = workload();
    let reply =
        w.kube.dry_run().create(&maintenance(&w, "mistyped", json!({"strategy": "Migrate", "nodes": ["pve1"]})));
    assert!(!reply.to_string().contains("machines on these nodes"), "{reply}");
    assert!(reply.warned("maintenance-plan").contains("does not exist"));
}

#[test]
fn a_failed_migration_says_why_and_holds_up_no_other() {
    let w = workload();
    let (region, pve) = w.create_region("east");
    let cluster = w.provision_cluster(json!({"credentialsRef": null, "region": region, "allowedNodes": ["pve1"]}));
    let names = ["a-fails", "b-usurped", "c-under-ha", "d-unmarked"];
    for name in names {
        w.create_machine(name, json!({}));
    }
    wait_settled(&w, 4);
    w.kube.patch(&cluster, json!({"spec": {"allowedNodes": NODES}})).ok();
    let id = |name| pve.state().clones().into_iter().find(|(_, vm)| vm.name() == name).unwrap().0;
    let [fails, usurped, under_ha, unmarked] = names.map(id);
    let failure = Effect::TaskFails("ERROR: no route to the target\nmigration aborted".into());
    pve.inject(Fault::on(&format!("POST /qemu/{fails}/migrate"), failure).always());
    pve.state().vms.insert(usurped, lab::proxmox::Vm::new(usurped, "stranger", "pve1", "ceph"));
    pve.state().vm(unmarked).config.remove("description");
    pve.state().vm(under_ha).ha = true;

    let window = w.kube.create(&maintenance(&w, &region, json!({"strategy": "Migrate", "nodes": ["pve1"]}))).ok();
    let stuck = w.kube.wait(&window, "two machines that failed", |window| {
        window["status"]["remaining"] == 2 && message(window, "Drained").contains("lost its ownership mark")
    });
    assert_eq!(condition(&stuck, "Drained")["reason"], "MigrationFailed");
    assert!(message(&stuck, "Drained").contains("no route to the target"), "{}", stuck["status"]);
    let migrations = |id| pve.calls_to(&format!("POST /qemu/{id}/migrate")).len();
    assert_eq!([usurped, under_ha, unmarked].map(migrations), [0, 1, 0]);
    assert_ne!(pve.state().vm(under_ha).node, "pve1");
}

#[test]
fn a_lone_control_plane_machine_is_not_replaced_even_with_a_waiver() {
    let w = workload();
    let (region, pve) = cluster_in_a_region(&w);
    w.create_control_plane(1, json!({}));
    w.wait_joined(1);
    let node = pve.state().clones().into_values().next().unwrap().node;
    let mut window = maintenance(&w, &region, json!({"strategy": "Replace", "nodes": [node]}));
    assert!(refusal_of(&w, &window, "spec.strategy").contains("quorum"));

    window["metadata"]["annotations"] = json!({"proxgate.cluster.x-k8s.io/waive": "maintenance-unsafe"});
    w.kube.wait_condition(&w.kube.create(&window).ok(), "Drained", "QuorumAtRisk");
    assert!(w.list("Machine")[0]["metadata"]["deletionTimestamp"].is_null());
}

#[test]
fn replace_spares_the_replacement_that_is_being_cloned_on_the_node() {
    let w = workload();
    let (region, pve) = w.create_region("east");
    let cluster = w.provision_cluster(json!({"credentialsRef": null, "region": region, "allowedNodes": ["pve1"]}));
    w.create_deployment("md", 1, json!({}));
    w.wait_joined(1);
    w.kube.patch(&cluster, json!({"spec": {"allowedNodes": NODES}})).ok();

    pve.inject(Fault::on("POST /clone", Effect::changes(Moment::Before, |state| state.hold_tasks = true)));
    let window = w.kube.create(&maintenance(&w, &region, json!({"strategy": "Replace", "nodes": ["pve1"]}))).ok();
    w.kube.wait(&window, "the clone to be seen", |window| message(window, "Drained").contains("its clone to move on"));
    pve.state().hold_tasks = false;
    w.wait_joined(1);
    w.kube.wait_condition(&window, "Drained", "True");
    assert_eq!(pve.calls_to("POST /clone").len(), 2);
}

#[test]
fn replace_is_not_drained_until_the_last_machine_has_gone_and_its_replacement_has_joined() {
    let w = workload();
    let (region, pve) = cluster_in_a_region(&w);
    w.create_control_plane(3, json!({}));
    w.wait_joined(3);
    let old = w.named("Machine", &vms_on(&pve, "pve2")[0]);
    let finalizers = |list: Value| w.kube.patch(&old, json!({"metadata": {"finalizers": list}})).ok();
    finalizers(json!(["machine.cluster.x-k8s.io", "lab.test/slow"]));
    w.roles(|roles| roles.kubelet = false);

    let window = w.kube.create(&maintenance(&w, &region, json!({"strategy": "Replace", "nodes": ["pve2"]}))).ok();
    let emptied = w.kube.wait(&window, "no machine left", |window| window["status"]["remaining"] == 0);
    assert_eq!(condition(&emptied, "Drained")["reason"], "Replacing", "{}", emptied["status"]);
    assert!(message(&emptied, "Drained").contains("KubeadmControlPlane"));

    finalizers(Value::Null);
    w.wait_machines(3);
    assert_eq!(condition(&w.kube.get(&window), "Drained")["status"], "False");
    w.roles(|roles| roles.kubelet = true);
    w.kube.wait_condition(&window, "Drained", "True");
}

#[test]
fn a_deletion_that_a_policy_refuses_is_reported() {
    let w = workload();
    let (region, _pve) = cluster_in_a_region(&w);
    w.create_deployment("md", 1, json!({}));
    let machine = w.wait_joined(1).remove(0);
    let node = &w.wait_machines(1)[0]["status"]["proxmoxNode"];

    let create = |kind: &str, plural: &str, spec: Value| {
        let group = "admissionregistration.k8s.io/v1";
        let object = json!({"apiVersion": group, "kind": kind, "metadata": {"name": w.namespace}, "spec": spec});
        w.kube.request("POST", &format!("/apis/{group}/{plural}"), Some(&object)).ok();
    };
    let rule = json!({"apiGroups": ["cluster.x-k8s.io"], "apiVersions": ["*"], "operations": ["DELETE"], "resources": ["machines"]});
    let here = json!({"matchLabels": {"kubernetes.io/metadata.name": w.namespace}});
    let policy = json!({
        "matchConstraints": {"resourceRules": [rule], "namespaceSelector": here},
        "validations": [{"expression": "false", "message": "change freeze"}],
    });
    create("ValidatingAdmissionPolicy", "validatingadmissionpolicies", policy);
    let binding = json!({"policyName": w.namespace, "validationActions": ["Deny"]});
    create("ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings", binding);
    let path = format!("/apis/cluster.x-k8s.io/v1beta2/namespaces/{}/machines/{}", w.namespace, lab::name(&machine));
    wait_until("the policy to apply", || !w.kube.request("DELETE", &path, Some(&json!({"dryRun": ["All"]}))).is_ok());

    let window = w.kube.create(&maintenance(&w, &region, json!({"strategy": "Replace", "nodes": [node]}))).ok();
    let refused = w.kube.wait_condition(&window, "Drained", "DeletionRefused");
    assert!(message(&refused, "Drained").contains("change freeze"), "{}", refused["status"]);
}

#[test]
fn replace_empties_a_region_and_never_costs_the_quorum() {
    let (w, gate) = site().workload_with_reconciler(launch());
    let [(east, emptied), (west, second), (north, third)] =
        ["east", "west", "north"].map(|label| w.create_region(label));
    let zones = [zone(&w, "a", &east), zone(&w, "b", &east), zone(&w, "c", &west), zone(&w, "d", &north)];
    w.provision_cluster(json!({"credentialsRef": null, "zoneConfig": zones, "allowedNodes": NODES}));
    w.create_control_plane(3, json!({}));
    w.create_deployment("md", 4, json!({"allowedZones": ["a", "b", "c", "d"]}));
    w.wait_joined(7);
    let of = |prefix: &str, names: Vec<String>| names.iter().filter(|name| name.starts_with(prefix)).count();
    assert_eq!([of("control", vms_on(&emptied, "")), of("md", vms_on(&emptied, ""))], [2, 2]);

    // Whenever a VM is about to be stopped: how many run in all three regions?
    let census = Arc::new(Mutex::new(Vec::new()));
    let count = {
        let (census, others) = (census.clone(), [second.clone(), third.clone()]);
        move |here: &mut State| {
            let elsewhere = others.iter().flat_map(|pve| pve.state().clones().into_values());
            let running = here.clones().into_values().chain(elsewhere).filter(|vm| vm.running);
            census.lock().unwrap().push(running.map(|vm| vm.name().to_owned()).collect::<Vec<_>>());
        }
    };
    emptied.inject(Fault::on("POST /status/stop", Effect::changes(Moment::Before, count)).always());

    // No replacement can come up, so it must stop after the first machine, restart or not.
    let builders = [&second, &third];
    builders.iter().for_each(|pve| pve.state().hold_tasks = true);
    let window = w.kube.create(&maintenance(&w, &east, json!({"strategy": "Replace"}))).ok();
    wait_offered(&w, &["c", "d"]);
    wait_until("a replacement to be begun", || {
        builders.iter().any(|pve| pve.state().tasks.iter().any(|it| it.exit_status.is_none()))
    });
    w.kube.wait(&window, "three machines left", |window| window["status"]["remaining"] == 3);
    gate.kill();
    w.kube.patch_status(&window, json!({"conditions": null})).ok();
    gate.restart();
    let waiting = w.kube.wait_condition(&window, "Drained", "Replacing");
    assert_eq!(message(&waiting, "Drained").matches(" waits ").count(), 3, "{}", waiting["status"]);

    builders.iter().for_each(|pve| pve.state().hold_tasks = false);
    w.kube.wait_condition(&window, "Drained", "True");
    w.wait_joined(7);
    assert_eq!([&emptied, &second, &third].map(|pve| vms_on(pve, "").len()).iter().sum::<usize>(), 7);
    assert!(vms_on(&emptied, "").is_empty() && emptied.state().vm(100).running);
    let census: Vec<_> =
        census.lock().unwrap().iter().map(|names| (of("control", names.clone()), names.len())).collect();
    assert_eq!(census, [(3, 7); 4], "a machine was stopped while another was missing");

    w.kube.delete(&window).ok();
    wait_offered(&w, &["a", "b", "c", "d"]);
}
