# Talos Linux, from a VM template of its nocloud image.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../default, talos.yaml]
patches:
  - target: {kind: Kubeadm.*}
    patch: |
      {$patch: delete, apiVersion: v1, kind: AnyTarget, metadata: {name: any-target}}
  - target: {kind: Cluster}
    patch: |
      - {op: replace, path: /spec/controlPlaneRef/kind, value: TalosControlPlane}
  - target: {kind: MachineDeployment}
    patch: |
      - {op: replace, path: /spec/template/spec/bootstrap/configRef/kind, value: TalosConfigTemplate}
  # Talos has no cloud-init to ask. Its cloud controller manager reads the provider ID from the metadata.
  - target: {kind: ProxmoxMachineTemplate}
    patch: |
      - op: add
        path: /spec/template/spec/checks
        value: {skipCloudInitStatus: true, skipQemuGuestAgent: true}
      - op: add
        path: /spec/template/spec/metadataSettings
        value: {providerIDInjection: true}
