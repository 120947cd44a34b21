apiVersion: apps/v1
kind: Deployment
metadata:
  name: proxgate
  namespace: proxgate-system
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: proxgate}
  template:
    metadata:
      labels: {app.kubernetes.io/name: proxgate}
    spec:
      serviceAccountName: proxgate
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: proxgate}
      containers:
        - name: manager # clusterctl looks for this name
          image: proxgate:local
          args:
            - serve
            - --leader-elect
            - --cert-dir=/etc/proxgate/tls
            - --config=/etc/proxgate/config/config.yaml
          envFrom:
            # PROXMOX_URL, PROXMOX_TOKEN and PROXMOX_SECRET, for clusters that name no credentials.
            - secretRef: {name: proxgate-credentials, optional: true}
          ports:
            - {name: https, containerPort: 9443}
            - {name: probes, containerPort: 8081}
          readinessProbe:
            httpGet: {path: /readyz, port: probes}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: probes}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            # No CPU limit: every write of a Proxmox object would wait out the throttling.
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: tls, mountPath: /etc/proxgate/tls, readOnly: true}
            - {name: config, mountPath: /etc/proxgate/config, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: proxgate-webhook-tls, defaultMode: 288} # 0440
        - name: config
          configMap: {name: proxgate-config}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: proxgate
  namespace: proxgate-system
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: proxgate}
---
apiVersion: v1
kind: Service
metadata:
  name: proxgate-webhook
  namespace: proxgate-system
spec:
  selector: {app.kubernetes.io/name: proxgate}
  ports:
    - {name: https, port: 443, targetPort: https}
