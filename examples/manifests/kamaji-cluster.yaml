# A cluster whose control plane runs elsewhere. Its provider fills in the endpoint later.
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: blue
spec:
  controlPlaneRef: {apiGroup: controlplane.cluster.x-k8s.io, kind: KamajiControlPlane, name: blue}
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: ProxmoxCluster, name: blue}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2
kind: ProxmoxCluster
metadata:
  name: blue
spec:
  externalManagedControlPlane: true
  ipv4Config:
    addresses: [10.10.0.100-10.10.0.150]
    prefix: 24
    gateway: 10.10.0.1
  dnsServers: [10.10.0.2]
  credentialsRef: {name: proxmox}
