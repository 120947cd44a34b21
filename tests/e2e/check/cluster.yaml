# One cluster as people write it. NAME and SUBNET (the first three numbers of a /24) are replaced before use.
apiVersion: v1
kind: Secret
metadata:
  name: NAME-proxmox
  namespace: NAME
stringData:
  url: https://pve.example.com:8006
  token: capi@pve!capi
  secret: not-a-real-secret
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: NAME
  namespace: NAME
spec:
  clusterNetwork:
    pods:
      cidrBlocks: [192.168.0.0/16]
  controlPlaneRef:
    apiGroup: controlplane.cluster.x-k8s.io
    kind: KubeadmControlPlane
    name: NAME-control-plane
  infrastructureRef:
    apiGroup: infrastructure.cluster.x-k8s.io
    kind: ProxmoxCluster
    name: NAME
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2
kind: ProxmoxCluster
metadata:
  name: NAME
  namespace: NAME
spec:
  credentialsRef:
    name: NAME-proxmox
  controlPlaneEndpoint:
    host: SUBNET.10
    port: 6443
  ipv4Config:
    addresses:
      - SUBNET.20-SUBNET.60
    prefix: 24
    gateway: SUBNET.1
  dnsServers:
    - SUBNET.2
  allowedNodes: [pve1, pve2, pve3]
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlane
metadata:
  name: NAME-control-plane
  namespace: NAME
spec:
  replicas: 3
  version: v1.34.3
  machineTemplate:
    spec:
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: ProxmoxMachineTemplate
        name: NAME-control-plane
  kubeadmConfigSpec:
    users:
      - name: operator
        sudo: ALL=(ALL) NOPASSWD:ALL
    files:
      - path: /etc/kubernetes/manifests/kube-vip.yaml
        owner: root:root
        permissions: "0644"
        content: |
          apiVersion: v1
          kind: Pod
          metadata:
            name: kube-vip
            namespace: kube-system
          spec:
            hostNetwork: true
            containers:
              - name: kube-vip
                image: kube-vip
                args: [manager]
                env:
                  - name: address
                    value: SUBNET.10
                  - name: cp_enable
                    value: "true"
                  - name: vip_arp
                    value: "true"
                  - name: vip_leaderelection
                    value: "true"
                securityContext:
                  capabilities:
                    add: [NET_ADMIN, NET_RAW]
                volumeMounts:
                  - name: kubeconfig
                    mountPath: /etc/kubernetes/admin.conf
            volumes:
              - name: kubeconfig
                hostPath:
                  path: /etc/kubernetes/admin.conf
    preKubeadmCommands:
      - test ! -f /run/kubeadm/kubeadm.yaml || sed -i '$s/admin.conf/super-admin.conf/' /etc/kubernetes/manifests/kube-vip.yaml
    initConfiguration: &node
      nodeRegistration:
        kubeletExtraArgs:
          - name: provider-id
            value: "proxmox://'{{ ds.meta_data.instance_id }}'"
    joinConfiguration: *node
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2
kind: ProxmoxMachineTemplate
metadata:
  name: NAME-control-plane
  namespace: NAME
spec:
  template:
    spec:
      sourceNode: pve1
      templateID: 9000
      full: true
      numSockets: 1
      numCores: 2
      memoryMiB: 4096
      disks:
        bootVolume:
          disk: scsi0
          sizeGb: 50
      network:
        networkDevices:
          - name: net0
            bridge: vmbr0
            model: virtio
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  name: NAME-workers
  namespace: NAME
spec:
  clusterName: NAME
  replicas: 3
  selector:
    matchLabels:
      pool: workers
  template:
    metadata:
      labels:
        pool: workers
    spec:
      clusterName: NAME
      version: v1.34.3
      bootstrap:
        configRef:
          apiGroup: bootstrap.cluster.x-k8s.io
          kind: KubeadmConfigTemplate
          name: NAME-workers
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: ProxmoxMachineTemplate
        name: NAME-workers
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2
kind: ProxmoxMachineTemplate
metadata:
  name: NAME-workers
  namespace: NAME
spec:
  template:
    spec:
      sourceNode: pve1
      templateID: 9000
      tags: [workers]
      numCores: 4
      memoryMiB: 8192
      disks:
        bootVolume:
          disk: scsi0
          sizeGb: 100
      network:
        networkDevices:
          - name: net0
            bridge: vmbr0
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata:
  name: NAME-workers
  namespace: NAME
spec:
  template:
    spec:
      users:
        - name: operator
          sudo: ALL=(ALL) NOPASSWD:ALL
      joinConfiguration:
        nodeRegistration:
          kubeletExtraArgs:
            - name: provider-id
              value: "proxmox://'{{ ds.meta_data.instance_id }}'"
