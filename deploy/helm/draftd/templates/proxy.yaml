{{- $name := include "draftd.name" . }}
{{- $labels := include "draftd.labels" (list . "proxy") }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-proxy
  labels: {{- $labels | nindent 4 }}
data: {{- include "draftd.proxyFiles" . | nindent 2 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-proxy
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: {{ .Values.proxy.replicas }}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations:
        checksum/config: {{ include "draftd.proxyFiles" . | sha256sum }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {{- include "draftd.podSecurity" . | nindent 8 }}
      containers:
        - name: haproxy
          image: {{ .Values.proxy.image | quote }}
          env:
            - {name: DRAFTD_PROXY_LISTEN, value: ":7433"}
            {{- if .Values.proxy.tlsSecret }}
            - {name: DRAFTD_PROXY_CERT, value: /etc/tls/proxy.pem}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 7433}
          readinessProbe: {tcpSocket: {port: grpc}}
          resources: {{- toYaml .Values.proxy.resources | nindent 12 }}
          securityContext: {{- include "draftd.containerSecurity" . | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /usr/local/etc/haproxy}
            {{- if .Values.proxy.tlsSecret }}
            - {name: tls, mountPath: /etc/tls}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ $name }}-proxy}}
        {{- with .Values.proxy.tlsSecret }}
        - name: tls
          secret:
            secretName: {{ quote . }}
            # HAProxy looks for the key beside the certificate.
            items: [{key: tls.crt, path: proxy.pem}, {key: tls.key, path: proxy.pem.key}]
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  selector: {{- $labels | nindent 4 }}
  ports:
    - {name: grpc, port: 7433}
