# A small ClusterClass. Its patches replace the endpoint and the range, which are only placeholders in the template.
apiVersion: cluster.x-k8s.io/v1beta2
kind: ClusterClass
metadata:
  name: tenant
spec:
  infrastructure:
    templateRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2, kind: ProxmoxClusterTemplate, name: tenant}
  controlPlane:
    templateRef: {apiVersion: controlplane.cluster.x-k8s.io/v1beta2, kind: KubeadmControlPlaneTemplate, name: tenant}
    machineInfrastructure:
      templateRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2, kind: ProxmoxMachineTemplate, name: tenant}
  variables:
    - {name: endpoint, required: true, schema: {openAPIV3Schema: {type: string}}}
    - {name: range, required: true, schema: {openAPIV3Schema: {type: string}}}
    - {name: storage, required: false, schema: {openAPIV3Schema: {type: string, default: ceph}}}
  patches:
    - name: addresses
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2
            kind: ProxmoxClusterTemplate
            matchResources: {infrastructureCluster: true}
          jsonPatches:
            - {op: replace, path: /spec/template/spec/controlPlaneEndpoint/host, valueFrom: {variable: endpoint}}
            - {op: replace, path: /spec/template/spec/ipv4Config/addresses, valueFrom: {template: "[{{ quote .range }}]"}}
    - name: storage
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2
            kind: ProxmoxMachineTemplate
            matchResources: {controlPlane: true}
          jsonPatches:
            - {op: add, path: /spec/template/spec/storage, valueFrom: {variable: storage}}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2
kind: ProxmoxClusterTemplate
metadata:
  name: tenant
spec:
  template:
    spec:
      controlPlaneEndpoint: {host: 10.10.0.3, port: 6443}
      ipv4Config: {addresses: [10.10.0.3], prefix: 24, gateway: 10.10.0.1}
      dnsServers: [10.10.0.2]
      allowedNodes: [pve1, pve2, pve3]
      credentialsRef: {name: proxmox}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2
kind: ProxmoxMachineTemplate
metadata:
  name: tenant
spec:
  template:
    spec:
      sourceNode: pve1
      templateID: 9000
      numCores: 2
      memoryMiB: 4096
      network:
        networkDevices:
          - {name: net0, bridge: vmbr0}
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlaneTemplate
metadata:
  name: tenant
spec:
  template:
    spec:
      kubeadmConfigSpec:
        initConfiguration: &kubelet
          nodeRegistration:
            kubeletExtraArgs: [{name: provider-id, value: "proxmox://'{{ ds.meta_data.instance_id }}'"}]
        joinConfiguration: *kubelet
