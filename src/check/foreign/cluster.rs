//! `--live`: the cluster's CRDs for the kinds in the files.

use futures::{StreamExt, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIGroup;
use kube::Api;
use kube::core::{ApiResource, DynamicObject, GroupVersionKind};
use serde_json::Value;

use super::crd::{Crd, Definition};
use super::index::Index;
use crate::sources::{Kube, KubeError};

const AT_ONCE: usize = 8;

/// Adds them to the index. After an error, those that could be read are there.
pub async fn fetch_crds(kube: &Kube, index: &mut Index) -> Result<(), KubeError> {
    let groups = kube.limited(Box::pin(kube.client.list_api_groups())).await?.groups;
    let installed =
        index.kinds().filter_map(|kind| Some((kind.clone(), groups.iter().find(|it| it.name == kind.group)?)));
    let crds = stream::iter(installed).map(async |(kind, group)| (fetch(kube, group, &kind.kind).await, kind));
    let mut outcome = Ok(());
    for (crd, kind) in crds.buffered(AT_ONCE).collect::<Vec<_>>().await {
        match crd {
            Ok(Some(crd)) => index.add_crd(kind, Crd::Read(Definition::new(crd))),
            Ok(None) => {}
            Err(error) => outcome = Err(error),
        }
    }
    outcome
}

/// None for a kind that is built in, or not installed.
async fn fetch(kube: &Kube, group: &APIGroup, kind: &str) -> Result<Option<Value>, KubeError> {
    let of_crds = GroupVersionKind::gvk("apiextensions.k8s.io", "v1", "CustomResourceDefinition");
    let crds = Api::<DynamicObject>::all_with(kube.client.clone(), &ApiResource::from_gvk(&of_crds));
    for version in &group.versions {
        let served = kube.limited(Box::pin(kube.client.list_api_group_resources(&version.group_version))).await?;
        if let Some(resource) = served.resources.iter().find(|it| it.kind == kind && !it.name.contains('/')) {
            let name = format!("{}.{}", resource.name, group.name);
            return Ok(kube.limited(Box::pin(crds.get_opt(&name))).await?.map(|crd| crd.data));
        }
    }
    Ok(None)
}
