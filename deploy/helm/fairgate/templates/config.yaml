{{- if not .Values.objects }}{{ fail "set `objects` to a list with at least one Backend" }}{{ end }}
{{- $spec := mergeOverwrite (include "fairgate.gatewaySpec" . | fromYaml) .Values.gateway }}
# The gateway reloads this when the kubelet updates it, so a change restarts no pod.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "fairgate.name" . }}
  labels: {{ include "fairgate.labels" . }}
data:
  fairgate.yaml: |
    apiVersion: fairgate/v1
    kind: Gateway
    metadata: {name: main}
    spec: {{- toYaml $spec | nindent 6 }}
    {{- range .Values.objects }}
    ---
    {{- toYaml . | nindent 4 }}
    {{- end }}
