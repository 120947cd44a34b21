apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2
kind: ProxmoxCluster
metadata:
  name: ${CLUSTER_NAME}
spec:
  credentialsRef: null
  allowedNodes: null
  region: ${REGION_A}
  zoneConfig:
    - zone: ${REGION_A}
      region: ${REGION_A}
      dnsServers: ${DNS_SERVERS}
    - zone: ${REGION_B}
      region: ${REGION_B}
      dnsServers: ${DNS_SERVERS}
      ipv4Config:
        addresses: ${NODE_IP_RANGES_B}
        prefix: ${IP_PREFIX_B}
        gateway: ${GATEWAY_B}
      machineOverrides:
        sourceNode: ${PROXMOX_SOURCENODE_B}
        templateID: ${TEMPLATE_VMID_B}
        bridge: ${BRIDGE_B:=vmbr0}
    - zone: ${REGION_C}
      region: ${REGION_C}
      dnsServers: ${DNS_SERVERS}
      ipv4Config:
        addresses: ${NODE_IP_RANGES_C}
        prefix: ${IP_PREFIX_C}
        gateway: ${GATEWAY_C}
      machineOverrides:
        sourceNode: ${PROXMOX_SOURCENODE_C}
        templateID: ${TEMPLATE_VMID_C}
        bridge: ${BRIDGE_C:=vmbr0}
