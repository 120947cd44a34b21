# Three mistakes: the endpoint could go to a machine, a range runs backwards, and a DNS server is a name.
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2
kind: ProxmoxCluster
metadata:
  name: amber
spec:
  controlPlaneEndpoint: {host: 10.30.0.110, port: 6443}
  ipv4Config:
    addresses: [10.30.0.100-10.30.0.150]
    prefix: 24
    gateway: 10.30.0.1
  ipv6Config:
    addresses: ["2001:db8::200-2001:db8::100"]
    prefix: 64
    gateway: "2001:db8::1"
  dnsServers: [dns.example.com]
  credentialsRef: {name: proxmox}
