//! Bootstrap formats, and the checks that end a build.

use lab::proxmox::Guest;

use super::*;

fn create_with_data(w: &Workload, name: &str, value: &str, format: Option<&str>) -> Value {
    let data = json!({"stringData": {"value": value, "format": format}});
    w.kube.create(&merged(&w.named("Secret", name), data)).ok();
    create_with(w, name, json!({}), json!({}), json!({"bootstrap": {"dataSecretName": name}}))
}

#[test]
fn the_iso_goes_when_the_node_joins_even_if_no_inventory_lists_the_vm_yet() {
    let w = cluster(json!({}));
    let mut names = (0..).map(|number| format!("web-{number}"));
    // A poll may fall into any one build by chance.
    wait_until("an ISO to go with no poll since its VM was cloned", || {
        let earlier = w.pve.calls().len();
        settle(&w, &w.create_machine(&names.next().unwrap(), json!({})));
        let calls = w.pve.calls().into_iter().skip(earlier).skip_while(|call| !call.matches("POST /clone"));
        !calls.take_while(|call| !call.matches("DELETE /content")).any(|call| call.matches("/cluster/resources"))
    });
}

#[test]
fn talos_needs_no_skip_flags() {
    let w = cluster(json!({}));
    w.pve.state().set_guests(&Guest { agent: false, cloud_init: None, ..Guest::default() });
    let config = "version: v1alpha1\nmachine:\n  type: worker\n";
    let machine = w.kube.wait_provisioned(&create_with_data(&w, "talos", config, None));
    let id = format!("provider-id: {}", machine["spec"]["providerID"]);
    assert_booted_with(&vm_of(&w.pve, &machine), &[config, &id, &w.ip(20)]);
    assert_eq!(w.pve.calls_to("/agent").len(), 0);
}

#[test]
fn ignition_of_both_generations_gets_the_network_and_is_not_asked_for_cloud_init() {
    let w = cluster(json!({}));
    for (name, version) in [("two", "2.3.0"), ("three", "3.4.0")] {
        let config = json!({"ignition": {"version": version}}).to_string();
        let machine = w.kube.wait_provisioned(&create_with_data(&w, name, &config, Some("ignition")));
        assert_booted_with(&vm_of(&w.pve, &machine), &[version, "/etc/proxmox-env", "eth0.network"]);
    }
    assert_eq!((w.pve.calls_to("/agent/ping").len(), w.pve.calls_to("/agent/exec").len()), (2, 0));
}

#[test]
fn bootstrap_data_of_an_unknown_format_clones_nothing_and_is_not_quoted() {
    let w = cluster(json!({}));
    let machine = create_with_data(&w, "web", "join-secret", Some("cloudbase"));
    assert!(!wait_reason(&w, &machine, "BootstrapDataInvalid").contains("join-secret"));
    assert_eq!(writes(&w.pve), [""; 0]);
}

#[test]
fn the_agent_and_cloud_init_are_awaited_unless_skipped_and_their_failure_clears() {
    let w = cluster(json!({}));
    let set =
        |agent, status: &str| w.pve.state().set_guests(&Guest { agent, cloud_init: Some(status.into()), boots: true });
    set(false, "running");
    let machine = w.create_machine("checked", json!({}));
    build(&w, "no-agent", json!({"checks": {"skipQemuGuestAgent": true}}));
    wait_reason(&w, &machine, "WaitingForGuestAgent");
    set(true, "running");
    build(&w, "no-cloud-init", json!({"checks": {"skipCloudInitStatus": true}}));
    wait_reason(&w, &machine, "WaitingForCloudInit");
    set(true, "error");
    wait_reason(&w, &machine, "CloudInitFailed");
    set(true, "done");
    assert_eq!(vm_of(&w.pve, &w.kube.wait_provisioned(&machine)).boots, 1);
}
