use serde_json::{Value, json};

use super::*;
use crate::api::MaintenanceSpec;
use crate::facts::inventory::{Load, fixture};

struct Case {
    inventory: Inventory,
    allowed: Vec<&'static str>,
    adjustment: u64,
    cordon: Cordon,
    crowd: Crowd,
    shunned: Vec<String>,
}

impl Case {
    fn on(nodes: &[&'static str]) -> Case {
        Case {
            inventory: fixture::inventory(),
            allowed: nodes.to_vec(),
            adjustment: 100,
            cordon: Cordon::default(),
            crowd: Crowd::default(),
            shunned: Vec::new(),
        }
    }

    fn choose(&self, spec: Value) -> Result<Choice, Obstacle> {
        let mut spec: MachineSpec = serde_json::from_value(spec).unwrap();
        spec.template_id = spec.template_id.or(spec.template_selector.is_none().then_some(9000));
        let request = Request {
            spec: &spec,
            allowed_nodes: Some(&self.allowed[..]).filter(|nodes| !nodes.is_empty()),
            memory_adjustment: self.adjustment,
            cordon: &self.cordon,
            crowd: &self.crowd,
            shunned: &self.shunned,
        };
        choose(&self.inventory, &request)
    }

    fn node(&self, spec: Value) -> String {
        self.choose(spec).unwrap().node
    }
}

fn tagged(tags: &[&str]) -> Value {
    json!({"templateSelector": {"matchTags": tags}})
}

#[test]
fn siblings_count_before_room_and_room_before_the_name() {
    let mut case = Case::on(&["pve1", "pve2", "pve3"]);
    assert_eq!(case.node(json!({})), "pve2", "pve1 holds a stranger's VM");
    case.inventory.usage.nodes.insert("pve2".into(), Load { memory_mib: 0, cpu: 0.9 });
    assert_eq!(case.node(json!({})), "pve3");
    case.crowd.siblings = [("pve2".into(), 1), ("pve3".into(), 1)].into();
    assert_eq!(case.node(json!({})), "pve1");
    case.shunned = vec!["pve1".into()];
    assert_eq!(case.node(json!({})), "pve3");
}

#[test]
fn without_allowed_nodes_a_vm_stays_with_its_template() {
    assert_eq!(Case::on(&[]).node(json!({})), "pve1");
    assert_eq!(Case::on(&[]).node(tagged(&["local", "v1.34"])), "pve2");
}

#[test]
fn clones_in_flight_take_up_memory_unless_the_limit_is_off() {
    let mut case = Case::on(&["pve2"]);
    case.crowd.promised.insert("pve2".into(), Size { memory_mib: 60 << 10, cpus: 1 });
    assert!(case.choose(json!({"memoryMiB": 4096})).is_ok(), "an exact fit is a fit");
    let obstacle = case.choose(json!({"memoryMiB": 8192})).unwrap_err();
    assert!(obstacle.message.contains("pve2: has 4096 MiB of memory left to give, and the VM needs 8192"));
    case.adjustment = 0;
    assert!(case.choose(json!({"memoryMiB": 8192})).is_ok());
}

#[test]
fn a_local_template_is_used_where_it_is_and_migrated_elsewhere() {
    let route = |node: &'static str, spec: Value| {
        Case::on(&[node]).choose(spec).map(|choice| (choice.template, choice.migrates))
    };
    assert_eq!(route("pve2", tagged(&["local", "v1.34"])), Ok((9002, false)));
    assert_eq!(route("pve3", tagged(&["local", "v1.34"])), Ok((9001, true)));
    assert_eq!(route("pve3", json!({})), Ok((9000, false)));
    assert_eq!(route("pve3", json!({"storage": "local-lvm"})), Ok((9000, true)));
    assert_eq!(route("pve3", json!({"full": false})), Ok((9000, false)));
    assert!(route("pve3", json!({"templateID": 9001, "full": false})).unwrap_err().message.contains("linked clone"));
}

#[test]
fn when_nothing_fits_each_node_says_why() {
    let mut case = Case::on(&["pve1", "pve2", "pve3", "pve4", "pve5"]);
    case.inventory.nodes.get_mut("pve3").unwrap().maintenance = true;
    case.cordon.0.push(("kernel".into(), MaintenanceSpec { nodes: vec!["pve1".into()], ..MaintenanceSpec::default() }));
    let obstacle = case.choose(json!({"network": {"networkDevices": [{"bridge": "vmbr9"}]}})).unwrap_err();
    assert_eq!(obstacle.reason, "NoNodeFits");
    assert_eq!(
        obstacle.message,
        "No node can take the VM. pve1: is closed by the ProxmoxMaintenance kernel. pve2: has no bridge vmbr9. \
         pve3: is in HA maintenance mode. pve4: is not online. pve5: does not exist."
    );
}

#[test]
fn what_is_wrong_on_every_node_has_a_reason_of_its_own() {
    let reason = |spec: Value| Case::on(&["pve1"]).choose(spec).unwrap_err().reason;
    assert_eq!(reason(json!({"templateID": 7777})), "TemplateNotFound");
    assert_eq!(reason(tagged(&["none"])), "TemplateNotFound");
    assert_eq!(reason(tagged(&["twin"])), "TemplateAmbiguous");
    assert_eq!(reason(json!({"storage": "absent"})), "StorageNotFound");
    assert_eq!(reason(json!({"storage": "local"})), "StorageUnusable");
    assert_eq!(reason(json!({"numCores": 17})), "NoNodeFits");
    assert_eq!(reason(json!({"snippetStorage": {"name": "snips"}})), "NoNodeFits");
}

#[test]
fn what_the_token_cannot_see_rules_nothing_out() {
    let mut case = Case::on(&["pve2"]);
    case.inventory.permissions = fixture::granted(&[]);
    let spec = json!({
        "sourceNode": "pve2", "templateID": 7777, "storage": "hidden",
        "network": {"networkDevices": [{"bridge": "hidden"}]},
    });
    assert_eq!(case.node(spec), "pve2");
}

#[test]
fn a_vmid_is_one_that_nobody_holds_or_has_spoken_for() {
    let (inventory, taken) = (fixture::inventory(), [101, 102].into());
    assert_eq!(first_free_vmid(&inventory, VMIDS, &taken), Some(103));
    assert_eq!(first_free_vmid(&inventory, 100..=102, &taken), None);
}
