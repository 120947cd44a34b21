apiVersion: v1
kind: AnyTarget
metadata:
  name: any-target
  annotations:
    cert-manager.io/inject-ca-from: proxgate-system/proxgate-webhook
