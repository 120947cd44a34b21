# The account, and the rights that both modes need. Each mode adds the ClusterRole `proxgate`.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: proxgate
  namespace: proxgate-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: proxgate
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: proxgate}
subjects:
  - {kind: ServiceAccount, name: proxgate, namespace: proxgate-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: proxgate-leader-election
  namespace: proxgate-system
rules:
  # Kubernetes cannot limit `create` to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [proxgate]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: proxgate-leader-election
  namespace: proxgate-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: proxgate-leader-election}
subjects:
  - {kind: ServiceAccount, name: proxgate, namespace: proxgate-system}
