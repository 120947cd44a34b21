//! The typed calls and the survey, against the lab's simulator.

use std::time::Duration;

use lab::proxmox::{Effect, Fault, SECRET, TOKEN};
use lab::{PATIENCE, Proxmox};

use super::access::tests::access;
use super::*;
use crate::facts::inventory::{BridgeKind, Lookup, Storage};

fn client(pve: &Proxmox) -> Client {
    let keys = [("url", &*pve.url), ("token", TOKEN), ("secret", SECRET), ("root_ca", &pve.ca)];
    Client::new(access(&keys, false).unwrap(), Default::default()).unwrap()
}

async fn ended(client: &Client, task: Upid) -> TaskState {
    client.wait_for_task(&task, Duration::from_millis(10), PATIENCE).await.unwrap()
}

async fn build_move_and_destroy(client: &Client) {
    let succeeds = async |task| assert_eq!(ended(client, task).await, TaskState::Succeeded);
    let set = |key: &str, value: &str| [(key.to_owned(), value.to_owned())];
    let id = client.next_id().await.unwrap();
    let vm = Vm { node: "pve2", id };
    let description = Some("a;b=c&d é");
    let request =
        CloneRequest { new_id: id, name: "a", description, full: true, target: Some("pve2"), ..Default::default() };
    succeeds(client.clone_vm(Vm { node: "pve1", id: 9000 }, &request).await.unwrap()).await;
    assert_eq!(client.id_is_free(id).await, Ok(false));

    succeeds(client.upload_iso("pve2", "local", "seed.iso", b"\r\n--\0").await.unwrap()).await;
    assert_eq!(client.volumes("pve2", "local", Some("iso")).await.unwrap(), ["local:iso/seed.iso"]);
    client.set_config(vm, &set("ide0", "local:iso/seed.iso,media=cdrom")).await.unwrap();
    succeeds(client.resize(vm, "scsi0", 30, None).await.unwrap().unwrap()).await;
    let config = client.config(vm).await.unwrap();
    assert_eq!(
        (config.get("description").map(str::trim_end), config.hardware().disks["scsi0"].bytes),
        (description, Some(30 << 30))
    );
    assert_eq!(config.uuid().unwrap().len(), 36);

    succeeds(client.start(vm).await.unwrap()).await;
    assert!(client.status(vm).await.unwrap().running);
    client.ping_agent(vm).await.unwrap();
    let pid = client.agent_exec(vm, &["cloud-init", "status"]).await.unwrap();
    assert!(client.agent_exit(vm, pid).await.unwrap().unwrap().output.contains("done"));

    let migration = Migration { target: "pve3", online: true };
    assert_eq!(client.check_migration(vm).await.unwrap().blockers, ["local:iso/seed.iso"]);
    let blocked = client.migrate(vm, &migration).await.unwrap();
    assert!(matches!(ended(client, blocked.clone()).await, TaskState::Failed(Error::Refused(_))));
    assert!(client.task_log(&blocked).await.unwrap().concat().contains("local cdrom image"));
    client.set_config(vm, &set("ide0", "none,media=cdrom")).await.unwrap();
    succeeds(client.delete_volume("pve2", "local:iso/seed.iso").await.unwrap().unwrap()).await;
    assert!(client.volumes("pve2", "local", Some("iso")).await.unwrap().is_empty());
    succeeds(client.migrate(vm, &migration).await.unwrap()).await;
    assert!(matches!(client.config(vm).await, Err(Error::DoesNotExist(_))));

    let vm = Vm { node: "pve3", id };
    succeeds(client.stop(vm).await.unwrap()).await;
    succeeds(client.destroy(vm).await.unwrap()).await;
    assert_eq!(client.id_is_free(id).await, Ok(true));
}

async fn create_change_and_delete_a_storage(client: &Client) {
    let mut storage = Storage::of_type("dir");
    (storage.content, storage.nodes) = (["iso".into()].into(), ["pve1".into(), "pve2".into()].into());
    storage.backing.insert("path".into(), "/var/lib/vz/seeds".into());
    client.create_storage("seeds", &storage).await.unwrap();
    assert_eq!(client.storages().await.unwrap()["seeds"], storage);
    assert!(matches!(client.create_storage("seeds", &storage).await, Err(Error::AlreadyExists(_))));
    storage.nodes.clear();
    storage.content.insert("snippets".into());
    client.update_storage("seeds", &storage).await.unwrap();
    assert_eq!(client.storages().await.unwrap()["seeds"], storage);
    client.delete_storage("seeds").await.unwrap();
    assert!(!client.storages().await.unwrap().contains_key("seeds"));
}

#[tokio::test]
async fn every_call_works_with_new_and_with_old_manners() {
    for old in [false, true] {
        let pve = Proxmox::start("east");
        if old {
            let mut state = pve.state();
            (state.version, state.errors_in_body, state.numbers_as_strings) = ("8.1.4".into(), false, true);
        }
        build_move_and_destroy(&client(&pve)).await;
        create_change_and_delete_a_storage(&client(&pve)).await;
    }
}

#[tokio::test]
async fn a_task_ends_in_one_of_four_ways() {
    let pve = Proxmox::start("east");
    let client = client(&pve);
    let mut labels = Vec::new();
    for (new_id, effect) in
        (200..).zip([Effect::TaskWarns, Effect::TaskEndsUnknown, Effect::IdCollides, Effect::lock_timeout()])
    {
        pve.inject(Fault::on("POST /clone", effect));
        let request = CloneRequest { new_id, name: "a", ..Default::default() };
        let task = client.clone_vm(Vm { node: "pve1", id: 9000 }, &request).await.unwrap();
        labels.push(ended(&client, task).await);
    }
    use {Error::*, TaskState::*};
    let expected =
        matches!(labels[..], [Succeeded, Failed(OutcomeUnknown(_)), Failed(AlreadyExists(_)), Failed(LockTimeout(_))]);
    assert!(expected, "{labels:?}");
}

#[tokio::test]
async fn the_survey_costs_the_same_however_many_machines_there_are() {
    let pve = Proxmox::start("east");
    let inventory = survey::read_once(&client(&pve)).await.unwrap();
    assert_eq!((inventory.cluster_name.as_deref(), inventory.quorate), (Some("east"), Some(true)));
    assert_eq!(inventory.bridge("pve2", "tenants", &|_| {}), Lookup::Present(BridgeKind::Vnet));
    assert_eq!(inventory.can_link(&inventory.templates[&9000], "pve3"), Some(true));
    assert_eq!(inventory.nodes["pve1"].fingerprint.as_ref(), Some(&pve.fingerprint));
    assert_eq!(inventory.likely_endpoint_nodes, ["pve1".into()].into());
    assert_eq!(pve.calls().len(), 8 + 3 * 2 + 3);

    pve.state().vms.extend((1000..3000).map(|id| (id, lab::proxmox::Vm::new(id, "worker", "pve3", "ceph"))));
    let inventory = survey::read_once(&client(&pve)).await.unwrap();
    assert_eq!(inventory.nodes["pve3"].committed_mib, 2000 * 2048);
    assert_eq!(pve.calls().len(), 2 * (8 + 3 * 2 + 3));
}

#[tokio::test]
async fn a_failing_node_costs_only_its_own_facts() {
    for effect in [Effect::Hangs, Effect::fails(595, "No route to host")] {
        let pve = Proxmox::start("east");
        pve.inject(Fault::on("/nodes/pve2/", effect).always());
        let client = client(&pve);
        let (resources, mut details) = survey::read_cluster(&client, &Default::default()).await.unwrap();
        details.visit_nodes(&client, &resources, &mut Default::default(), Duration::from_secs(4)).await;
        let inventory = survey::assemble(resources, &details);
        assert!(details.incomplete);
        assert_eq!(inventory.bridge("pve2", "x", &|_| {}), Lookup::Unknown);
        assert_eq!(inventory.bridge("pve3", "x", &|_| {}), Lookup::Absent);
        assert!(inventory.templates[&9001].hardware.is_some() && inventory.templates[&9002].hardware.is_none());
    }
}

#[tokio::test]
async fn a_node_without_quorum_is_left_for_one_that_has_it() {
    // The two sides of a split cluster.
    let [cut_off, majority] = ["east"; 2].map(Proxmox::start);
    [&cut_off, &majority].iter().for_each(|side| side.state().quorate = false);
    let access = access(&[("url", &*cut_off.url), ("token", TOKEN), ("secret", SECRET)], true).unwrap();
    let access = access.with_endpoints(std::slice::from_ref(&majority.url)).unwrap();
    let client = Client::new(access, Default::default()).unwrap();
    assert_eq!(survey::read_once(&client).await.unwrap().quorate, Some(false));
    assert!(majority.calls_to("GET /cluster/resources").is_empty());

    majority.state().quorate = true;
    let began = std::time::Instant::now();
    while survey::read_once(&client).await.unwrap().quorate != Some(true) {
        assert!(began.elapsed() < PATIENCE, "it stayed with the node that has no quorum");
    }
    create_change_and_delete_a_storage(&client).await;
}
