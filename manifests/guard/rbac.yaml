# A guard changes no object: it reads, and writes Events.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: proxgate
rules:
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [proxmoxclusters, proxmoxclustertemplates, proxmoxmachines, proxmoxmachinetemplates]
    verbs: [get, list, watch]
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusterclasses, clusters, machinedeployments, machines]
    verbs: [get, list, watch]
  - apiGroups: [controlplane.cluster.x-k8s.io]
    resources:
      - k0scontrolplanes
      - k0scontrolplanetemplates
      - k0smotroncontrolplanes
      - kamajicontrolplanes
      - kthreescontrolplanes
      - kthreescontrolplanetemplates
      - kubeadmcontrolplanes
      - kubeadmcontrolplanetemplates
      - rke2controlplanes
      - rke2controlplanetemplates
      - taloscontrolplanes
    verbs: [get, list, watch]
  - apiGroups: [bootstrap.cluster.x-k8s.io]
    resources:
      - k0sworkerconfigtemplates
      - kthreesconfigtemplates
      - kubeadmconfigtemplates
      - rke2configtemplates
      - talosconfigtemplates
    verbs: [get, list, watch]
  - apiGroups: [ipam.cluster.x-k8s.io]
    resources: [inclusterippools, globalinclusterippools, ipaddressclaims, ipaddresses]
    verbs: [get, list, watch]
  # Proxmox credentials, by name and never listed.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  # The patch counts up an Event that recurs.
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  # Whether a requester may read the Secret or the neighbour that a review concerns.
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
