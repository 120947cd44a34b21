# What the provider and the guard share. Install ../provider or ../guard, not this.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [namespace.yaml, rbac.yaml, deployment.yaml]
configMapGenerator:
  - name: proxgate-config
    namespace: proxgate-system
    files: [config.yaml]
