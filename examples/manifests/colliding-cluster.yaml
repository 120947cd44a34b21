# Correct on its own, but the cluster in kamaji-cluster.yaml hands out some of the same addresses.
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2
kind: ProxmoxCluster
metadata:
  name: green
spec:
  controlPlaneEndpoint: {host: 10.10.0.20, port: 6443}
  ipv4Config:
    addresses: [10.10.0.140-10.10.0.190]
    prefix: 24
    gateway: 10.10.0.1
  dnsServers: [10.10.0.2]
  credentialsRef: {name: proxmox}
