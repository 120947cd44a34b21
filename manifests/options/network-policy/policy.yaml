apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: proxgate
  namespace: proxgate-system
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: proxgate}
  policyTypes: [Ingress]
  ingress:
    - from:
        # Invalid on purpose: a wrong guess would block every write of a Proxmox object.
        - ipBlock: {cidr: SET-TO-THE-API-SERVERS-CIDR}
      ports: [{port: https}]
    - ports: [{port: probes}]
