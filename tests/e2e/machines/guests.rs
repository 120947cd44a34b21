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
    let set = |agent, status: &str| {
        w.pve.state().set_guests(&Guest { agent, cloud_init: Some(status.into()), ..Guest::default() })
    };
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

#[test]
fn a_guest_without_cloud_init_has_nothing_to_wait_for() {
    let w = cluster(json!({}));
    w.pve.state().set_guests(&Guest { cloud_init: None, ..Guest::default() });
    build(&w, "web", json!({}));
    assert_eq!(w.pve.calls_to("/agent").iter().map(|call| call.status).collect::<Vec<_>>(), [200, 200]);
}

#[test]
fn a_guest_that_never_read_its_iso_is_not_provisioned_but_one_that_then_disabled_cloud_init_is() {
    let w = cluster(json!({}));
    let set = |status: &str, reads_iso| {
        w.pve.state().set_guests(&Guest { cloud_init: Some(status.into()), reads_iso, ..Guest::default() });
    };
    let machines = [("disabled", "is disabled"), ("done", "no data source")].map(|(status, cause)| {
        set(status, false);
        let machine = w.create_machine(status, json!({}));
        let message = wait_reason(&w, &machine, "CloudInitFailed");
        assert!(message.contains(cause) && message.contains("has not read its bootstrap ISO"), "{message}");
        machine
    });
    set("disabled", true);
    machines.iter().for_each(|machine| _ = w.kube.wait_provisioned(machine));
}

#[test]
fn a_slow_status_command_is_followed_to_its_end_and_one_that_the_agent_forgot_is_started_again() {
    let w = cluster(json!({}));
    w.pve.state().set_guests(&Guest { command_time: Duration::from_secs(14), ..Guest::default() });
    let slow = w.create_machine("slow", json!({}));
    let started = |machine: &Value| {
        let machine = w.kube.wait(machine, "its VM", |it| it["spec"]["virtualMachineID"].is_number());
        wait_until("a command to start", || !vm_of(&w.pve, &machine).executed.is_empty());
        vmid(&machine)
    };
    started(&slow);
    let restarted = w.create_machine("restarted", json!({}));
    let id = started(&restarted);
    w.pve.state().vm(id).guest = Guest::default();
    w.pve.state().vm(id).executed[0].is_forgotten = true;

    let commands = [restarted, slow].map(|machine| vm_of(&w.pve, &w.kube.wait_provisioned(&machine)).executed.len());
    assert_eq!(commands, [2, 1]);
}

#[test]
fn silent_agents_hold_one_worker_of_their_node_and_starve_no_other_guest() {
    let w = cluster(json!({}));
    w.pve.state().set_guests(&Guest { agent: false, ..Guest::default() });
    let silent = ["a", "b", "c"].map(|name| w.create_machine(name, json!({})));
    wait_until("the guests to start", || clones(&w.pve).values().filter(|vm| vm.running).count() == silent.len());
    w.pve.state().vm(9000).guest = Guest::default();

    let vm = vm_of(&w.pve, &build(&w, "answers", json!({})));
    assert_eq!((w.pve.peak_silent_agent_calls(), vm.executed.len()), (1, 1));
    silent.iter().for_each(|machine| _ = wait_reason(&w, machine, "WaitingForGuestAgent"));
    w.pve.state().set_guests(&Guest::default());
    silent.iter().for_each(|machine| _ = w.kube.wait_provisioned(machine));
}
