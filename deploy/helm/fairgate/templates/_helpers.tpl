{{/* Short enough for a suffix, and for the label that a StatefulSet derives from its name. */}}
{{- define "fairgate.name" -}}
{{ contains "fairgate" .Release.Name | ternary .Release.Name (print .Release.Name "-fairgate") | trunc 45 | trimSuffix "-" }}
{{- end }}

{{- define "fairgate.labels" -}}
{app.kubernetes.io/name: fairgate, app.kubernetes.io/instance: {{ quote .Release.Name }}}
{{- end }}

{{- define "fairgate.valkeyLabels" -}}
{app.kubernetes.io/name: fairgate-valkey, app.kubernetes.io/instance: {{ quote .Release.Name }}}
{{- end }}

{{/* Not empty if a Backend stands in front of the pod's own cluster. */}}
{{- define "fairgate.inCluster" -}}
{{ range .Values.objects }}{{ if dig "spec" "credentials" "inCluster" false . }}true{{ end }}{{ end }}
{{- end }}

{{- define "fairgate.podSecurity" -}}
{runAsNonRoot: true, runAsUser: 65532, runAsGroup: 65532, fsGroup: 65532, seccompProfile: {type: RuntimeDefault}}
{{- end }}

{{- define "fairgate.containerSecurity" -}}
{allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
{{- end }}

{{- define "fairgate.gatewaySpec" -}}
listeners:
- address: ":8080"
  {{- with .Values.tlsSecret }}
  tls:
    certFile: /etc/fairgate/secrets/{{ . }}/tls.crt
    keyFile: /etc/fairgate/secrets/{{ . }}/tls.key
  {{- end }}
admin: {address: ":9180"}
replicas: {{ max 1 .Values.replicas }}
drainTimeout: {{ int .Values.drainSeconds }}s
{{- if .Values.valkey.enabled }}
store:
  url: redis://{{ include "fairgate.name" . }}-valkey:6379
  passwordFile: /etc/fairgate/secrets/{{ .Values.valkey.passwordSecret }}/password
{{- end }}
{{- end }}
