# proxgate as a guard beside CAPMOX, on CAPMOX's own CRDs.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base, rbac.yaml, webhooks.yaml]
components: [../../certs]
patches:
  - target: {kind: Deployment, name: proxgate}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --mode=guard}
