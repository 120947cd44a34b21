# `provider`, or `guard` beside CAPMOX.
mode: provider

image:
  # A released chart names its own image here.
  repository: ""
  # By default the chart's appVersion. It may end in @sha256:...
  tag: ""
  pullPolicy: ""
imagePullSecrets: []

certManager:
  enabled: true

# Without cert-manager: a Secret with tls.crt and tls.key, and the PEM of its CA. `proxgate certs` writes all three.
# With neither, Helm makes a certificate and keeps it over upgrades. Argo CD would make another at each render.
tls:
  existingSecret: ""
  caBundle: ""

# The file of `serve --config`, such as {rules: {pool-overlap: warn}}. Write "off" in quotes.
config: {}

# The Secret with PROXMOX_URL, PROXMOX_TOKEN and PROXMOX_SECRET, for clusters that name no credentials. It need not exist.
credentialsSecret: proxgate-credentials

# A ServiceMonitor and alerts, for the Prometheus operator. The labels go on both.
monitoring:
  enabled: false
  labels: {}

# With any, a NetworkPolicy lets only these reach the webhook port.
networkPolicy:
  apiServerCIDRs: []

# With a ConfigMap that holds ca.crt, reviews need a client certificate under that CA.
clientCA:
  configMap: ""

replicas: 2
# Merged into the defaults: requests of 50m and 64Mi, and a limit of 512Mi.
resources: {}
extraArgs: []
extraEnv: []
podAnnotations: {}
podLabels: {}
nodeSelector: {}
affinity: {}
# Beside the one for control plane nodes.
tolerations: []
priorityClassName: ""
