# The default flavor with health checks. docs/health-checks.md explains the figures.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../default, health-checks.yaml]
patches:
  - target: {kind: MachineDeployment}
    patch: |
      - {op: add, path: /spec/remediation, value: {maxInFlight: 25%}}
