# A whole cluster, to try `proxgate plan` on. Its endpoint is a load balancer that runs elsewhere.
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: shop
spec:
  controlPlaneRef: {apiGroup: controlplane.cluster.x-k8s.io, kind: KubeadmControlPlane, name: shop-control}
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: ProxmoxCluster, name: shop}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2
kind: ProxmoxCluster
metadata:
  name: shop
spec:
  controlPlaneEndpoint: {host: shop.example.com, port: 6443}
  ipv4Config: {addresses: [10.10.0.30-10.10.0.49], prefix: 24, gateway: 10.10.0.1}
  dnsServers: [10.10.0.2]
  allowedNodes: [pve1, pve2, pve3]
  credentialsRef: {name: proxmox}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2
kind: ProxmoxMachineTemplate
metadata:
  name: shop-control
spec:
  template:
    spec:
      sourceNode: pve1
      templateID: 9000
      numCores: 2
      memoryMiB: 8192
      network:
        networkDevices:
          - {name: net0, bridge: vmbr0}
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlane
metadata:
  name: shop-control
  labels: {cluster.x-k8s.io/cluster-name: shop}
spec:
  replicas: 3
  version: v1.34.3
  machineTemplate:
    spec:
      infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: ProxmoxMachineTemplate, name: shop-control}
  kubeadmConfigSpec:
    initConfiguration: &kubelet
      nodeRegistration:
        kubeletExtraArgs: [{name: provider-id, value: "proxmox://'{{ ds.meta_data.instance_id }}'"}]
    joinConfiguration: *kubelet
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2
kind: ProxmoxMachineTemplate
metadata:
  name: shop-workers
spec:
  template:
    spec:
      sourceNode: pve1
      templateID: 9000
      numCores: 8
      memoryMiB: 131072
      disks:
        bootVolume: {disk: scsi0, sizeGb: 500}
      network:
        networkDevices:
          - {name: net0, bridge: vmbr0}
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata:
  name: shop-workers
spec:
  template:
    spec:
      joinConfiguration:
        nodeRegistration:
          kubeletExtraArgs: [{name: provider-id, value: "proxmox://'{{ ds.meta_data.instance_id }}'"}]
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  name: shop-workers
spec:
  clusterName: shop
  replicas: 5
  selector:
    matchLabels: {cluster.x-k8s.io/deployment-name: shop-workers}
  template:
    metadata:
      labels: {cluster.x-k8s.io/deployment-name: shop-workers}
    spec:
      clusterName: shop
      version: v1.34.3
      bootstrap:
        configRef: {apiGroup: bootstrap.cluster.x-k8s.io, kind: KubeadmConfigTemplate, name: shop-workers}
      infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: ProxmoxMachineTemplate, name: shop-workers}
