# The files are each other's facts, so one process gets them all.
- id: proxgate-check
  name: proxgate check
  description: Judges Cluster API manifests for Proxmox as the admission webhook would. Builds proxgate from source.
  entry: proxgate check --ignore-unrelated
  language: rust
  files: \.ya?ml$
  require_serial: true
- id: proxgate-check-system
  name: proxgate check
  description: The same, with the proxgate that is on PATH.
  entry: proxgate check --ignore-unrelated
  language: system
  files: \.ya?ml$
  require_serial: true
