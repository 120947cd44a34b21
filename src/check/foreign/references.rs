//! The shape of the references in Cluster API's own kinds, which changed between v1beta1 and v1beta2. People change an
//! object's `apiVersion` and keep its body, so this is checked even without a CRD.

use crate::api::FieldPath;
use crate::check::read::{Item, TreeNode};
use crate::schema::{FieldError, shorten};

/// A field of the other version.
pub struct Misshapen {
    pub error: FieldError,
    /// What this version has in its place, and a schema would call missing.
    pub stands_for: Vec<FieldPath>,
}

/// A value, and the way to it.
type Found<'t> = (FieldPath, &'t TreeNode<'t>);

pub fn faults(item: &Item) -> Vec<Misshapen> {
    let Some((group, version @ ("v1beta1" | "v1beta2"))) = item.api_version.split_once('/') else { return Vec::new() };
    let mut shape = Shape { is_new: version == "v1beta2", faults: Vec::new() };
    let root = (FieldPath::default(), item.node);
    let at = |path| find(&root, path);
    match (group, item.kind) {
        ("cluster.x-k8s.io", "Cluster") => {
            at("spec.infrastructureRef").iter().chain(&at("spec.controlPlaneRef")).for_each(|it| shape.reference(it));
            at("spec.topology").iter().for_each(|topology| shape.topology(topology));
        }
        ("cluster.x-k8s.io", "Machine") => at("spec").iter().for_each(|spec| shape.machine(spec)),
        ("cluster.x-k8s.io", "MachineDeployment" | "MachineSet" | "MachinePool") => {
            at("spec.template.spec").iter().for_each(|spec| shape.machine(spec));
        }
        ("cluster.x-k8s.io", "ClusterClass") => at("spec").iter().for_each(|spec| shape.class(spec)),
        ("controlplane.cluster.x-k8s.io", "KubeadmControlPlane") => {
            at("spec.machineTemplate").iter().for_each(|template| shape.machine_template(template));
        }
        _ => {}
    }
    shape.faults
}

/// The values at a path of names, through every entry of a list on the way.
fn find<'t>(from: &Found<'t>, path: &'static str) -> Vec<Found<'t>> {
    path.split('.').fold(vec![from.clone()], |parents, name| {
        let children = parents.into_iter().filter_map(|(path, node)| Some((path.child(name), node.get(name)?)));
        let entries = |(path, node): Found<'t>| match node.as_list() {
            Some(list) => list.iter().enumerate().map(|(index, entry)| (path.clone().index(index), entry)).collect(),
            None => vec![(path, node)],
        };
        children.flat_map(entries).collect()
    })
}

struct Shape {
    /// The object says v1beta2.
    is_new: bool,
    faults: Vec<Misshapen>,
}

impl Shape {
    /// Reports the field if it is there. `meant` is what this version has in its place, if anything.
    fn refuse(&mut self, (path, node): &Found, name: &'static str, meant: &[&'static str], fix: &str) {
        if node.get(name).is_none() {
            return;
        }
        let (own, other) = if self.is_new { ("v1beta2", "v1beta1") } else { ("v1beta1", "v1beta2") };
        let error = FieldError {
            field: path.clone().child(name),
            message: format!("unknown field `{name}`"),
            hint: format!("it is a field of {other}, and the apiVersion says {own}; {fix}"),
            at_key: true,
        };
        self.faults.push(Misshapen { error, stands_for: meant.iter().map(|name| path.clone().child(name)).collect() });
    }

    fn reference(&mut self, found: &Found) {
        let (path, node) = found;
        let replace = |by: &'static str, value: String| match node.get(by) {
            Some(_) => "remove it".to_owned(),
            None => format!("write `{by}: {value}` in its place"),
        };
        if !self.is_new {
            let group = shorten(node.string("apiGroup").unwrap_or("GROUP"), 80);
            let fix = replace("apiVersion", format!("{group}/VERSION"));
            return self.refuse(found, "apiGroup", &["apiVersion"], &fix);
        }
        let group = node.string("apiVersion").and_then(|it| it.split('/').next()).unwrap_or("GROUP");
        self.refuse(found, "apiVersion", &["apiGroup"], &replace("apiGroup", shorten(group, 80)));
        self.refuse_rest_of_object_reference(found);
        if node.get("kind").is_some() && node.get("apiGroup").or(node.get("apiVersion")).is_none() {
            let (field, message) = (path.clone().child("apiGroup"), "`apiGroup` is required".into());
            let hint = "add `apiGroup`, with the part of that object's apiVersion before the slash".into();
            let error = FieldError { field: field.clone(), message, hint, at_key: false };
            self.faults.push(Misshapen { error, stands_for: vec![field] });
        }
    }

    fn refuse_rest_of_object_reference(&mut self, found: &Found) {
        self.refuse(found, "namespace", &[], "remove it: the object must be in the same namespace");
        for name in ["uid", "resourceVersion", "fieldPath"] {
            self.refuse(found, name, &[], "remove it");
        }
    }

    fn machine(&mut self, spec: &Found) {
        for path in ["infrastructureRef", "bootstrap.configRef"] {
            find(spec, path).iter().for_each(|reference| self.reference(reference));
        }
    }

    fn machine_template(&mut self, template: &Found) {
        if self.is_new {
            self.refuse(
                template,
                "infrastructureRef",
                &["spec"],
                "move it to `machineTemplate.spec.infrastructureRef`",
            );
        } else {
            let fix = "move its `infrastructureRef` to `machineTemplate.infrastructureRef`";
            self.refuse(template, "spec", &["infrastructureRef"], fix);
        }
        // One in the wrong place is looked into as well, so that moving it is not denied in turn.
        for path in ["infrastructureRef", "spec.infrastructureRef"] {
            find(template, path).iter().for_each(|reference| self.reference(reference));
        }
    }

    fn topology(&mut self, topology: &Found) {
        if self.is_new {
            self.refuse(topology, "class", &["classRef"], "give the class's name as `classRef.name`");
            self.refuse(topology, "classNamespace", &[], "give the class's namespace as `classRef.namespace`");
        } else {
            let fix = "give the class's name as `class`, and its namespace as `classNamespace`";
            self.refuse(topology, "classRef", &["class"], fix);
        }
    }

    fn class(&mut self, spec: &Found) {
        let mut holders: Vec<_> = ["infrastructure", "controlPlane", "controlPlane.machineInfrastructure"]
            .into_iter()
            .flat_map(|path| find(spec, path))
            .collect();
        for worker in find(spec, "workers.machineDeployments").iter().chain(&find(spec, "workers.machinePools")) {
            if self.is_new {
                self.refuse(worker, "template", &["bootstrap", "infrastructure"], "move what it holds one level up");
            } else {
                self.refuse(worker, "bootstrap", &["template"], "move it to `template.bootstrap`");
                self.refuse(worker, "infrastructure", &["template"], "move it to `template.infrastructure`");
            }
            let paths = ["bootstrap", "infrastructure", "template.bootstrap", "template.infrastructure"];
            holders.extend(paths.into_iter().flat_map(|path| find(worker, path)));
        }
        for holder in &holders {
            if !self.is_new {
                self.refuse(holder, "templateRef", &["ref"], "call it `ref`");
                continue;
            }
            self.refuse(holder, "ref", &["templateRef"], "call it `templateRef`");
            for reference in find(holder, "templateRef").iter().chain(&find(holder, "ref")) {
                self.refuse_rest_of_object_reference(reference);
            }
        }
    }
}
