{{- if not (or .Values.credentialsSecret .Values.allowUnauthenticated) }}
{{- fail "any pod could read and change the corpora: set credentialsSecret, or allowUnauthenticated=true" }}
{{- end }}
{{- $name := include "draftd.name" . }}
{{- $labels := include "draftd.labels" (list . "daemon") }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}-daemon
  labels: {{- $labels | nindent 4 }}
spec:
  serviceName: {{ $name }}-daemons
  replicas: {{ .Values.replicas }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {{- include "draftd.podSecurity" . | nindent 8 }}
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations: {{- toYaml .Values.tolerations | nindent 8 }}
      containers:
        - name: draftd
          image: {{ .Values.image | quote }}
          args:
            - --listen=0.0.0.0:7433
            - --allow-insecure
            - --metrics-listen=0.0.0.0:9433
            - --log-format=json
            - --device={{ .Values.gpu | ternary "cuda" "cpu" }}
            - --memory={{ .Values.memory }}
            {{- if .Values.credentialsSecret }}
            - --credentials=/etc/draftd/credentials.json
            {{- end }}
            {{- range .Values.args }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 7433}
            - {name: metrics, containerPort: 9433}
          # It listens only once its corpora are restored.
          startupProbe: {grpc: {port: 7433}, periodSeconds: 2, failureThreshold: 300}
          readinessProbe: {grpc: {port: 7433}, periodSeconds: 2}
          livenessProbe: {grpc: {port: 7433}, timeoutSeconds: 5}
          {{- $gpu := .Values.gpu | ternary (dict "limits" (dict "nvidia.com/gpu" 1)) dict }}
          resources: {{- merge (deepCopy .Values.resources) $gpu | toYaml | nindent 12 }}
          securityContext: {{- include "draftd.containerSecurity" . | nindent 12 }}
          volumeMounts:
            - {name: state, mountPath: /var/lib/draftd}
            {{- if .Values.credentialsSecret }}
            - {name: credentials, mountPath: /etc/draftd, readOnly: true}
      volumes:
        - {name: credentials, secret: {secretName: {{ quote .Values.credentialsSecret }}}}
            {{- end }}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: {{ .Values.storage.size }}}}
        {{- with .Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-daemons
  labels: {{- $labels | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- $labels | nindent 4 }}
  ports:
    - {name: grpc, port: 7433}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}-daemons
  labels: {{- $labels | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- $labels | nindent 6 }}
  ingress:
    - ports: [{port: 7433}]
      from:
        - podSelector:
            matchLabels: {{- include "draftd.labels" (list . "proxy") | nindent 14 }}
    - ports: [{port: 9433}]
{{- if .Values.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  podMetricsEndpoints: [{port: metrics}]
{{- end }}
