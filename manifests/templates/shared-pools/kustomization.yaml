# One Cluster of the class in ../../class-v2, with its addresses and its endpoint from pools that clusters share.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../cluster-class]
patches:
  - path: topology.yaml
