# Kamaji is to provide the endpoint, yet a placeholder is set too. Kamaji would never overwrite it.
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2
kind: ProxmoxCluster
metadata:
  name: red
spec:
  externalManagedControlPlane: true
  controlPlaneEndpoint: {host: 10.20.0.10, port: 6443}
  ipv4Config:
    addresses: [10.20.0.100-10.20.0.150]
    prefix: 24
    gateway: 10.20.0.1
  dnsServers: [10.20.0.2]
  credentialsRef: {name: proxmox}
