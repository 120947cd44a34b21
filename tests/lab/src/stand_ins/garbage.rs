//! The garbage collector, for the watched kinds.

use serde_json::{Value, json};

use super::WATCHED;
use super::cache::{Pass, is_deleting};
use crate::json::items;

pub(super) fn collect(pass: &mut Pass) {
    for object in WATCHED.iter().flat_map(|kind| pass.all(kind)).collect::<Vec<_>>() {
        let owners = items(&object["metadata"]["ownerReferences"]);
        if !owners.is_empty() && !is_deleting(&object) && owners.iter().all(|owner| is_gone(pass, owner)) {
            // The object may have got a new owner that the watch has yet to bring.
            let precondition = json!({"preconditions": {"resourceVersion": object["metadata"]["resourceVersion"]}});
            let reply = pass.kube.delete_with(&object, &precondition);
            pass.failed |= !reply.is_ok() && reply.code != 404;
        }
    }
}

fn is_gone(pass: &mut Pass, owner: &Value) -> bool {
    let metadata = json!({"namespace": pass.namespace, "name": owner["name"], "uid": owner["uid"]});
    pass.follow(owner).is_none_or(|known| known["metadata"]["uid"] != owner["uid"])
        && pass.is_gone(&json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "metadata": metadata}))
}
