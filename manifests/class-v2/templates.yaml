# The addresses, the source and the sizes here are placeholders: the class's patches replace them all.
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2
kind: ProxmoxClusterTemplate
metadata:
  name: proxgate-v2
spec:
  template:
    spec:
      credentialsRef: {name: proxmox}
      controlPlaneEndpointPoolRef: {apiGroup: ipam.cluster.x-k8s.io, kind: GlobalInClusterIPPool, name: endpoints}
      ipv4Config:
        poolRef: {apiGroup: ipam.cluster.x-k8s.io, kind: GlobalInClusterIPPool, name: nodes}
      dnsServers: [192.0.2.1]
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2
kind: ProxmoxMachineTemplate
metadata:
  name: proxgate-v2
spec:
  template:
    spec:
      sourceNode: pve
      templateID: 100
      onBoot: true
      disks:
        bootVolume: {disk: scsi0, sizeGb: 100}
      network:
        networkDevices: [{name: net0, bridge: vmbr0}]
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlaneTemplate
metadata:
  name: proxgate-v2
spec:
  template:
    spec:
      kubeadmConfigSpec:
        initConfiguration:
          nodeRegistration:
            kubeletExtraArgs:
              - name: provider-id
                value: proxmox://'{{ ds.meta_data.instance_id }}'
        joinConfiguration:
          nodeRegistration:
            kubeletExtraArgs:
              - name: provider-id
                value: proxmox://'{{ ds.meta_data.instance_id }}'
        preKubeadmCommands:
          # On the first node, admin.conf has no rights until the endpoint that kube-vip provides is up.
          - >-
            test ! -f /run/kubeadm/kubeadm.yaml ||
            sed -i '/hostPath/s/admin.conf/super-admin.conf/' /etc/kubernetes/manifests/kube-vip.yaml
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata:
  name: proxgate-v2
spec:
  template:
    spec:
      joinConfiguration:
        nodeRegistration:
          kubeletExtraArgs:
            - name: provider-id
              value: proxmox://'{{ ds.meta_data.instance_id }}'
