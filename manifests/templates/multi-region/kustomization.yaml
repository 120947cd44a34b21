# One cluster over three ProxmoxRegions, each a failure domain with its own subnet and VM template.
# Region A uses the default flavor's variables.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../default]
patches:
  - path: zones.yaml
  # kube-vip announces by ARP, which does not cross subnets: the endpoint is a load balancer that you run.
  - target: {kind: KubeadmControlPlane}
    patch: |
      - {op: remove, path: /spec/kubeadmConfigSpec/files}
      - {op: remove, path: /spec/kubeadmConfigSpec/preKubeadmCommands}
  # A MachineDeployment never spreads by itself.
  - target: {kind: ProxmoxMachineTemplate, name: .*-worker}
    patch: |
      - op: add
        path: /spec/template/spec/allowedZones
        value:
          - ${REGION_A}
          - ${REGION_B}
          - ${REGION_C}
