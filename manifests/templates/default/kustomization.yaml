# The quick start, and the base of the other flavors. It has no MachineHealthCheck: see ../mhc.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [cluster.yaml, control-plane.yaml, workers.yaml]
# Both machine templates are the same VM.
patches:
  - path: machine.yaml
    target: {kind: ProxmoxMachineTemplate}
# The label ties a template to its cluster, and so to the Proxmox that it is judged against.
labels:
  - pairs:
      cluster.x-k8s.io/cluster-name: ${CLUSTER_NAME}
