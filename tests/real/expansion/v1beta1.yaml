# A class as CAPMOX 0.7's users have them: Cluster API's v1beta1 and our v1alpha1. The test fills in SUBNET.
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: ProxmoxClusterTemplate
metadata: {name: base}
spec:
  template:
    spec:
      credentialsRef: {name: proxmox}
      controlPlaneEndpoint: {host: SUBNET.10, port: 6443}
      ipv4Config: {addresses: [SUBNET.20-SUBNET.29], prefix: 24, gateway: SUBNET.1}
      dnsServers: [SUBNET.2]
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: ProxmoxMachineTemplate
metadata: {name: base}
spec:
  template:
    spec:
      sourceNode: pve1
      templateID: 9000
      network:
        default: {bridge: vmbr0}
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta1
kind: KubeadmControlPlaneTemplate
metadata: {name: base}
spec:
  template:
    spec:
      kubeadmConfigSpec:
        initConfiguration: &kubelet
          nodeRegistration:
            kubeletExtraArgs: {provider-id: "proxmox://'{{ ds.meta_data.instance_id }}'"}
        joinConfiguration: *kubelet
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta1
kind: KubeadmConfigTemplate
metadata: {name: base}
spec:
  template:
    spec:
      joinConfiguration:
        nodeRegistration:
          kubeletExtraArgs: {provider-id: "proxmox://'{{ ds.meta_data.instance_id }}'"}
---
apiVersion: cluster.x-k8s.io/v1beta1
kind: ClusterClass
metadata: {name: older}
spec:
  infrastructure:
    ref: {apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1, kind: ProxmoxClusterTemplate, name: base}
  controlPlane:
    ref: {apiVersion: controlplane.cluster.x-k8s.io/v1beta1, kind: KubeadmControlPlaneTemplate, name: base}
    machineInfrastructure: &machine
      ref: {apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1, kind: ProxmoxMachineTemplate, name: base}
  workers:
    machineDeployments:
      - class: worker
        strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 0, maxUnavailable: 1}}
        template:
          metadata:
            labels: {tier: work}
          bootstrap:
            ref: {apiVersion: bootstrap.cluster.x-k8s.io/v1beta1, kind: KubeadmConfigTemplate, name: base}
          infrastructure: *machine
  variables:
    - name: bridge
      required: true
      schema:
        openAPIV3Schema: {type: string, default: vmbr1}
  patches:
    - name: bridge
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
            kind: ProxmoxMachineTemplate
            matchResources:
              controlPlane: true
              machineDeploymentClass: {names: [worker]}
          jsonPatches:
            - {op: replace, path: /spec/template/spec/network/default/bridge, valueFrom: {variable: bridge}}
        - selector:
            apiVersion: bootstrap.cluster.x-k8s.io/v1beta1
            kind: KubeadmConfigTemplate
            matchResources:
              machineDeploymentClass: {names: [worker]}
          jsonPatches:
            - op: add
              path: /spec/template/spec/joinConfiguration/nodeRegistration/kubeletExtraArgs/node-labels
              valueFrom: {template: "pool={{ .builtin.machineDeployment.topologyName }}"}
---
apiVersion: cluster.x-k8s.io/v1beta1
kind: Cluster
metadata: {name: demo}
spec:
  topology:
    class: older
    version: v1.34.3
    controlPlane: {replicas: 1}
    workers:
      machineDeployments:
        - class: worker
          name: workers
          replicas: 1
          variables:
            overrides: [{name: bridge, value: tenants}]
