%YAML 1.1
--- # a comment
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2
kind: ProxmoxCluster
metadata: {name: a, labels: {cluster.x-k8s.io/cluster-name: a}, annotations: {note: "é\u001b[0m\t"}}
spec:
  externalManagedControlPlane: yes
  ipv4Config: &pool
    addresses: ['10.0.0.20-10.0.0.60', "${RANGE}"]
    prefix: 0x18
    gateway: !!str 10.0.0.1
  dnsServers:
  - >-
    10.0.0.2
  zoneConfig:
  - zone: z
    ipv4Config: {<<: *pool, metric: 0755, gatewya: ~}
...
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2
kind: ProxmoxMachineTemplate
metadata: {name: a, labels: {cluster.x-k8s.io/cluster-name: a}}
spec:
  template:
    spec:
      ? sourceNode
      : pve1
      templateID: 9_000
      storage: chef
      memoryMiB: 2.048e3
      description: |+
        two
        lines
---
apiVersion: v1
kind: Secret
metadata: {name: p}
data: {url: !!binary aHR0cHM6Ly9h}
stringData: {token: {{ .Values.token }}}
