# Workers on Proxmox, under a control plane that Kamaji runs in the management cluster.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../default, control-plane.yaml]
patches:
  - target: {kind: Cluster}
    patch: |
      - {op: replace, path: /spec/controlPlaneRef/kind, value: KamajiControlPlane}
      - op: replace
        path: /spec/controlPlaneRef/name
        value: ${CLUSTER_NAME}
  # Kamaji writes the endpoint, and fails for good if it finds another there.
  - target: {kind: ProxmoxCluster}
    patch: |
      - {op: remove, path: /spec/controlPlaneEndpoint}
      - {op: add, path: /spec/externalManagedControlPlane, value: true}
  - target: {name: .*-control-plane}
    patch: |
      {$patch: delete, apiVersion: v1, kind: AnyTarget, metadata: {name: any-target}}
