{{- $name := include "fairgate.name" . }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{ include "fairgate.labels" . }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{ include "fairgate.labels" . }}
  ports:
  - {name: proxy, port: {{ int .Values.service.port }}, targetPort: proxy}
---
# A Service of its own, so that a load balancer never exposes it.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-admin
  labels: {{ include "fairgate.labels" . }}
spec:
  clusterIP: None
  selector: {{ include "fairgate.labels" . }}
  ports:
  - {name: admin, port: 9180, targetPort: admin}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  labels: {{ toJson .Values.serviceMonitor.labels }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{ include "fairgate.labels" . }}
  endpoints:
  - {port: admin}
{{- end }}
