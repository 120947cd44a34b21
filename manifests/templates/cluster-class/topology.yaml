apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: ${CLUSTER_NAME}
spec:
  infrastructureRef: null
  controlPlaneRef: null
  topology:
    classRef:
      name: proxgate-v1
    version: ${KUBERNETES_VERSION}
    controlPlane:
      replicas: ${CONTROL_PLANE_MACHINE_COUNT}
    workers:
      machineDeployments:
        - class: worker
          name: workers
          replicas: ${WORKER_MACHINE_COUNT}
    variables:
      - name: credentialsSecret
        value: ${CREDENTIALS_SECRET:=proxmox}
      - name: allowedNodes
        value: ${ALLOWED_NODES:=[]}
      - name: controlPlaneEndpoint
        value:
          host: ${CONTROL_PLANE_ENDPOINT_IP}
      - name: vipInterface
        value: ${VIP_NETWORK_INTERFACE:=""}
      - name: ipv4Config
        value:
          addresses: ${NODE_IP_RANGES}
          prefix: ${IP_PREFIX}
          gateway: ${GATEWAY}
      - name: dnsServers
        value: ${DNS_SERVERS}
      - name: sshAuthorizedKeys
        value: "[${VM_SSH_KEYS}]" # release.sh takes the quotes off
      - name: machine
        value:
          sourceNode: ${PROXMOX_SOURCENODE}
          templateID: ${TEMPLATE_VMID}
          numSockets: ${NUM_SOCKETS:=2}
          numCores: ${NUM_CORES:=4}
          memoryMiB: ${MEMORY_MIB:=16384}
          bootDisk: ${BOOT_VOLUME_DEVICE:=scsi0}
          bootDiskGb: ${BOOT_VOLUME_SIZE:=100}
          bridge: ${BRIDGE:=vmbr0}
