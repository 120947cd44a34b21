# Lets only the API server reach the webhook port. Patch in its addresses: see docs/operations.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [policy.yaml]
