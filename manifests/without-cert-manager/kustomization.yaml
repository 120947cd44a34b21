# proxgate with a certificate of its own. First run: proxgate certs manifests/without-cert-manager/tls
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../provider] # or ../guard
secretGenerator:
  - name: proxgate-webhook-tls
    namespace: proxgate-system
    type: kubernetes.io/tls
    files: [tls/ca.crt, tls/tls.crt, tls/tls.key]
    # The pods reload a renewed certificate; they need no restart.
    options: {disableNameSuffixHash: true}
patches:
  - target: {group: cert-manager.io}
    patch: |
      {$patch: delete, apiVersion: cert-manager.io/v1, kind: AnyTarget, metadata: {name: any-target}}
  # Should cert-manager be installed later, it must not replace the CA.
  - target: {annotationSelector: cert-manager.io/inject-ca-from}
    patch: |
      - {op: remove, path: /metadata/annotations/cert-manager.io~1inject-ca-from}
replacements:
  - source: {kind: Secret, name: proxgate-webhook-tls, fieldPath: "data.[ca.crt]"}
    targets:
      - select: {group: admissionregistration.k8s.io}
        fieldPaths: [webhooks.*.clientConfig.caBundle]
        options: {create: true}
      - select: {kind: CustomResourceDefinition, labelSelector: cluster.x-k8s.io/v1beta2} # those that convert
        fieldPaths: [spec.conversion.webhook.clientConfig.caBundle]
        options: {create: true}
