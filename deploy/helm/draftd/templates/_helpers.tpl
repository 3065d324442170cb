{{- define "draftd.name" -}}
{{ .Release.Name | trunc 40 | trimSuffix "-" }}
{{- end }}

{{/* Takes a list: the root context, and a component. */}}
{{- define "draftd.labels" -}}
app.kubernetes.io/name: draftd
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "draftd.containerSecurity" -}}
readOnlyRootFilesystem: true
allowPrivilegeEscalation: false
capabilities: {drop: [ALL]}
{{- end }}

{{- define "draftd.podSecurity" -}}
runAsNonRoot: true
runAsUser: 10001
runAsGroup: 10001
fsGroup: 10001
fsGroupChangePolicy: OnRootMismatch
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "draftd.proxyFiles" -}}
{{- $name := include "draftd.name" . -}}
haproxy.cfg: |
  {{- .Files.Get "files/haproxy.cfg" | nindent 2 }}
  {{- range $i := until (int .Values.replicas) }}
    server daemon-{{ $i }} {{ $name }}-daemon-{{ $i }}.{{ $name }}-daemons.{{ $.Release.Namespace }}.svc.{{ $.Values.clusterDomain }}:7433 id {{ add1 $i }} resolvers system init-addr none
  {{- end }}
{{- end }}
