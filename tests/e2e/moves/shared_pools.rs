//! Clusters that own no range.

use super::*;
use crate::machines::{drawing_on, shared_pool, without_range};

fn in_region(world: &World, mut spec: Value) -> Value {
    (spec["credentialsRef"], spec["region"]) = (Value::Null, world.region.as_str().into());
    spec
}

#[test]
fn two_namespaces_that_share_a_pool_move_while_it_is_paused_and_keep_their_addresses() {
    let world = World::new("shared");
    let World { a, b, source, target, .. } = &world;
    let reference = shared_pool(a, "all", (20, 29));
    for w in [a, b] {
        w.provision_cluster(in_region(&world, drawing_on(&reference)));
        add_machines(w, &["web"]);
    }
    let held_by = |kube: &Kube| -> Vec<_> {
        let specs = |w: &Workload| ["ProxmoxCluster", "IPAddress"].map(|kind| kube.list(kind, &w.namespace)).concat();
        [specs(a), specs(b)].concat().iter().map(|it| it["spec"].clone()).collect()
    };
    let before = (held_by(source), writes(&world.pve));

    let run = Move::discover(a, source);
    assert!(held(a, &run, "PoolShared").contains("kubectl annotate globalinclusterippool"));
    run.set_paused(source, false);
    source.wait_condition(&a.named("ProxmoxCluster", Workload::CLUSTER), "Paused", "False");
    let pool = named("GlobalInClusterIPPool", "", lab::text(&reference["name"]));
    let pause = |value: Value| json!({"metadata": {"annotations": {"cluster.x-k8s.io/paused": value}}});
    source.patch(&pool, pause("".into())).ok();
    [a, b].iter().for_each(|w| move_namespace(w, source, target));
    target.patch(&pool, pause(Value::Null)).ok();

    for w in [a, b] {
        target.wait_condition(&w.named("ProxmoxCluster", Workload::CLUSTER), "Ready", "True");
        target.wait_condition(&w.named("ProxmoxMachine", "web"), "Ready", "True");
    }
    assert_eq!((held_by(target), writes(&world.pve)), before);
}

#[test]
fn an_abandoned_vm_that_keeps_no_address_goes_with_its_namespace() {
    let world = World::new("leased");
    let World { a, source, target, pve, .. } = &world;
    a.provision_cluster(in_region(&world, without_range(json!({"dhcp": true}))));
    add_machines(a, &["lost"]);
    world.abandon();
    a.delete_machine("lost");
    let record =
        a.list("ProxmoxAbandonedVM").into_iter().find(|it| it["spec"]["machineNamespace"] == a.namespace).unwrap();

    move_namespace(a, source, target);
    wait_acted_on(&record, target, source);
    pve.state().node("pve2").online = true;
    target.wait_gone(&record);
    assert_eq!(pve.calls_to("DELETE /qemu").len(), 1);
}
