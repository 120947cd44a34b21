//! Machines that are made alike: those of a control plane, or of a MachineDeployment.

use std::fmt;

use super::{Objects, Origin, Version};
use crate::api::foreign::{
    BootstrapConfig, BootstrapProvider, ConfigTemplate, ControlPlane, MachineDeployment, Reference,
};
use crate::api::{AnyObject, FieldPath, Kind, MachineSpec, Meta, ProxmoxCluster, ProxmoxMachineTemplate, field, given};
use crate::facts::Domain;
use crate::scheduler::{SameProxmox, Target, targets_in};

pub struct Group<'a> {
    /// Of the control plane or the MachineDeployment.
    pub kind: Kind,
    pub meta: &'a Meta,
    pub replicas: i64,
    /// How many extra machines a rollout makes.
    pub surge: i64,
    pub version: Option<Version>,
    pub domain: Domain<'a>,
    pub template_ref: &'a Reference,
    pub template: Option<&'a ProxmoxMachineTemplate>,
    /// None for a provider that we do not know.
    pub provider: Option<BootstrapProvider>,
    pub config: Option<&'a BootstrapConfig>,
    template_field: &'static str,
    /// A control plane holds its configuration itself.
    config_template: Option<&'a ConfigTemplate>,
}

impl<'a> Group<'a> {
    /// None unless the object makes machines.
    pub fn of(object: &'a AnyObject, objects: Objects<'a>) -> Option<Group<'a>> {
        let of_deployment = || Some(Group::of_deployment(object.get()?, objects));
        of_deployment().or_else(|| Group::of_control_plane(object.get()?, objects))
    }

    pub(super) fn of_control_plane(plane: &'a ControlPlane, objects: Objects<'a>) -> Option<Group<'a>> {
        let (meta, spec) = (&plane.metadata, &plane.spec);
        Some(Group {
            kind: spec.kind,
            meta,
            replicas: spec.replicas.unwrap_or(1),
            surge: spec.surge,
            version: given(&spec.version).and_then(Version::parse),
            domain: Domain::AnyForControlPlane,
            template_ref: &spec.infrastructure_ref,
            template: template(meta, &spec.infrastructure_ref, objects),
            provider: Some(spec.provider?),
            config: spec.config.as_ref(),
            template_field: spec.infrastructure_field,
            config_template: None,
        })
    }

    pub(super) fn of_deployment(deployment: &'a MachineDeployment, objects: Objects<'a>) -> Group<'a> {
        let (meta, machine) = (&deployment.metadata, &deployment.spec.template.spec);
        let config_ref = &machine.bootstrap.config_ref;
        let config_template: Option<&ConfigTemplate> =
            config_ref.known_kind().and_then(|kind| objects.get(kind, &meta.sibling(&config_ref.name)));
        Group {
            kind: Kind::MachineDeployment,
            meta,
            replicas: deployment.spec.replicas.unwrap_or(1),
            surge: deployment.spec.surge(),
            version: given(&machine.version).and_then(Version::parse),
            domain: Domain::given(&machine.failure_domain),
            template_ref: &machine.infrastructure_ref,
            template: template(meta, &machine.infrastructure_ref, objects),
            provider: BootstrapProvider::of_config(&config_ref.kind),
            config: config_template.and_then(|it| it.spec.config.as_ref()),
            template_field: "spec.template.spec.infrastructureRef",
            config_template,
        }
    }

    pub fn is_control_plane(&self) -> bool {
        self.kind != Kind::MachineDeployment
    }

    /// A cluster may have groups of other infrastructure providers too.
    pub(super) fn is_elsewhere(&self) -> bool {
        !self.template_ref.kind.is_empty() && !self.template_ref.is_for_proxmox()
    }

    pub fn machine(&self) -> Option<&'a MachineSpec> {
        Some(&self.template?.spec.template.spec)
    }

    /// Every place that its machines may land in. Empty while its machine template or its zone is not known.
    pub fn targets(&self, cluster: &'a ProxmoxCluster, same_proxmox: SameProxmox) -> Vec<Target<'a>> {
        let of_spec = |spec| targets_in(&self.meta.namespace, spec, cluster, self.domain, same_proxmox);
        self.machine().map(of_spec).unwrap_or_default()
    }

    pub fn replicas_origin(&self) -> Origin {
        Origin::new(self.kind, self.meta, "spec.replicas")
    }

    pub fn version_origin(&self) -> Origin {
        Origin::new(
            self.kind,
            self.meta,
            if self.is_control_plane() { "spec.version" } else { "spec.template.spec.version" },
        )
    }

    /// The name in its reference to the machine template.
    pub fn template_origin(&self) -> Origin {
        Origin::new(self.kind, self.meta, FieldPath::from(self.template_field).child("name"))
    }

    /// A field below the machine's spec, and then the reference that leads there.
    pub fn machine_origins(&self, field: impl Into<FieldPath>) -> Vec<Origin> {
        let field = field!(spec.template.spec).join(field);
        let own = self.template.map(|it| Origin::new(Kind::ProxmoxMachineTemplate, &it.metadata, field));
        own.into_iter().chain([self.template_origin()]).collect()
    }

    /// A field of the bootstrap configuration, from its object's root, and then any reference that leads there.
    pub fn config_origins(&self, field: FieldPath) -> Vec<Origin> {
        match self.config_template {
            Some(holder) => vec![
                Origin::new(holder.spec.kind, &holder.metadata, field),
                Origin::new(self.kind, self.meta, "spec.template.spec.bootstrap.configRef"),
            ],
            None => vec![Origin::new(self.kind, self.meta, field)],
        }
    }
}

fn template<'a>(meta: &Meta, reference: &Reference, objects: Objects<'a>) -> Option<&'a ProxmoxMachineTemplate> {
    objects.get(Kind::ProxmoxMachineTemplate, &meta.sibling(reference.to(Kind::ProxmoxMachineTemplate)?))
}

/// For a message.
impl fmt::Display for Group<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.is_control_plane() {
            true => f.write_str("the control plane"),
            false => write!(f, "the MachineDeployment {:?}", &self.meta.name[..self.meta.name.floor_char_boundary(64)]),
        }
    }
}
