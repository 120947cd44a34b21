# proxgate as the infrastructure provider. Needs cert-manager; ../without-cert-manager does not.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base, crds.yaml, rbac.yaml, webhooks.yaml]
components: [../../certs]
labels:
  - pairs: {cluster.x-k8s.io/provider: infrastructure-proxgate}
