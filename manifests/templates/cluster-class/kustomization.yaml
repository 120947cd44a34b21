# The default flavor as one Cluster of the class in ../../class.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../default]
patches:
  - target: {kind: (Proxmox|Kubeadm|Machine).*}
    patch: |
      {$patch: delete, apiVersion: v1, kind: AnyTarget, metadata: {name: any-target}}
  - path: topology.yaml
