# The Service's name becomes the `job` label that the alerts use.
apiVersion: v1
kind: Service
metadata:
  name: proxgate-metrics
  namespace: proxgate-system
  labels: {app.kubernetes.io/name: proxgate, app.kubernetes.io/component: metrics}
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: proxgate}
  ports:
    - {name: metrics, port: 8081, targetPort: probes}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: proxgate
  namespace: proxgate-system
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: proxgate, app.kubernetes.io/component: metrics}
  endpoints:
    # honorLabels keeps a sample's own `namespace`, which is a tenant's.
    - {port: metrics, interval: 30s, honorLabels: true}
