# Each object is sound, but kube-vip announces another address than the cluster's endpoint.
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: red
spec:
  controlPlaneRef: {apiGroup: controlplane.cluster.x-k8s.io, kind: KubeadmControlPlane, name: red}
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: ProxmoxCluster, name: red}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2
kind: ProxmoxCluster
metadata:
  name: red
spec:
  controlPlaneEndpoint: {host: 10.10.0.12, port: 6443}
  ipv4Config: {addresses: [10.10.0.200-10.10.0.220], prefix: 24, gateway: 10.10.0.1}
  dnsServers: [10.10.0.2]
  credentialsRef: {name: proxmox}
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlane
metadata:
  name: red
spec:
  replicas: 0
  version: v1.34.3
  machineTemplate:
    spec:
      infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: ProxmoxMachineTemplate, name: red}
  kubeadmConfigSpec:
    initConfiguration: &kubelet
      nodeRegistration:
        kubeletExtraArgs: [{name: provider-id, value: "proxmox://'{{ ds.meta_data.instance_id }}'"}]
    joinConfiguration: *kubelet
    files:
      - path: /etc/kubernetes/manifests/kube-vip.yaml
        content: |
          apiVersion: v1
          kind: Pod
          metadata: {name: kube-vip, namespace: kube-system}
          spec:
            containers:
              - name: kube-vip
                env:
                  - {name: address, value: 10.10.0.21}
                  - {name: cp_enable, value: "true"}
