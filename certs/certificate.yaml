# A long-lived CA signs the serving certificate, so that a renewal changes no caBundle. With a self-signed serving
# certificate, the API server could stop trusting the old one before kubelet has delivered the new one.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: proxgate-self-signed
  namespace: proxgate-system
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: proxgate-ca
  namespace: proxgate-system
spec:
  isCA: true
  commonName: proxgate CA
  secretName: proxgate-ca
  duration: 87600h # ten years
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: proxgate-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: proxgate-ca
  namespace: proxgate-system
spec:
  ca: {secretName: proxgate-ca}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: proxgate-webhook
  namespace: proxgate-system
spec:
  dnsNames: [proxgate-webhook.proxgate-system.svc]
  secretName: proxgate-webhook-tls
  privateKey: {algorithm: ECDSA, size: 256}
  issuerRef: {kind: Issuer, name: proxgate-ca}
