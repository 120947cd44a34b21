# The serving certificate, from cert-manager, and its CA in every object that makes the API server call proxgate.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [certificate.yaml]
patches:
  - path: inject-ca.yaml
    target: {group: admissionregistration.k8s.io}
  - path: inject-ca.yaml
    target: {kind: CustomResourceDefinition, labelSelector: cluster.x-k8s.io/v1beta2} # those that convert
