# Answers reviews only for a client certificate under the CA in the ConfigMap proxgate-client-ca (key ca.crt).
# The API server must be set up to present one first: see docs/operations.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment, name: proxgate}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --client-ca=/etc/proxgate/client-ca/ca.crt
      - op: add
        path: /spec/template/spec/containers/0/volumeMounts/-
        value: {name: client-ca, mountPath: /etc/proxgate/client-ca, readOnly: true}
      - op: add
        path: /spec/template/spec/volumes/-
        value: {name: client-ca, configMap: {name: proxgate-client-ca}}
