apiVersion: v2
name: proxgate
description: A Cluster API infrastructure provider for Proxmox VE that refuses mistakes at kubectl apply
type: application
# Both follow the version in Cargo.toml.
version: 0.1.0
appVersion: v0.1.0
kubeVersion: ">=1.33.0-0"
keywords: [cluster-api, proxmox]
