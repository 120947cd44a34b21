apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: proxgate
  namespace: proxgate-system
spec:
  groups:
    - name: proxgate
      rules:
        - alert: ProxgateDown
          expr: absent(up{job="proxgate-metrics"} == 1)
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: No replica of proxgate is up, so the API server refuses writes of Proxmox objects.
        - alert: ProxgateNoLeader
          expr: max(proxgate_leader) == 0
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: No replica holds the Lease, so nothing is reconciled. The log says why.
        - alert: ProxgateHeldBack
          expr: max(proxgate_held_back * proxgate_leader) == 1
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: CAPMOX is running, or its Lease cannot be read, so nothing is reconciled.
        - alert: ProxgateCertificateExpiring
          expr: min(proxgate_certificate_expiry_timestamp_seconds) - time() < 14 * 86400
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: The serving certificate expires in {{ $value | humanizeDuration }}.
        - alert: ProxgateRefusingRequests
          expr: sum by (reason) (rate(proxgate_server_refusals_total{reason=~"overloaded|slow_handler|panic"}[5m])) > 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: Reviews are going unanswered ({{ $labels.reason }}).
        - alert: ProxgateInventoryStale
          expr: max(proxgate_inventory_age_seconds) > 600
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: A Proxmox has not answered for {{ $value | humanizeDuration }}.
        - alert: ProxgateReconcileErrors
          expr: >-
            sum by (kind) (rate(proxgate_reconciles_total{result="error"}[15m]))
            / sum by (kind) (rate(proxgate_reconciles_total[15m])) > 0.5
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: Most passes over {{ $labels.kind }} objects fail. Their conditions say why.
        - alert: ProxgateStoredFault
          expr: sum by (rule) (proxgate_audit_findings{level="deny"}) > 0
          for: 30m
          labels: {severity: info}
          annotations:
            summary: A stored object breaks the rule {{ $labels.rule }}. See `proxgate explain {{ $labels.rule }}`.
        - alert: ProxgateControlPlaneNotSpread
          expr: max by (namespace, cluster_name) (proxgate_control_plane_spread) == 0
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: >-
              The loss of one Proxmox node would cost the cluster {{ $labels.namespace }}/{{ $labels.cluster_name }}
              its quorum. The Spread condition of its ProxmoxCluster says how to mend that.
