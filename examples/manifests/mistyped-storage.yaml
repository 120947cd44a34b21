# Only Proxmox knows that the storage is called local-lvm.
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2
kind: ProxmoxMachineTemplate
metadata:
  name: blue-workers
  labels:
    cluster.x-k8s.io/cluster-name: blue
spec:
  template:
    spec:
      sourceNode: pve1
      templateID: 9000
      storage: local-lmv
      network:
        networkDevices:
          - {name: net0, bridge: vmbr0}
