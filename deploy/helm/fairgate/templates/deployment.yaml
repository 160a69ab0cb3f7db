{{- $name := include "fairgate.name" . }}
{{- $store := ternary .Values.valkey.passwordSecret "" .Values.valkey.enabled }}
{{- $secrets := concat .Values.secrets (list .Values.tlsSecret $store) | compact | uniq }}
{{- $scheme := kindIs "map" (dig "admin" "tls" nil .Values.gateway) | ternary "HTTPS" "HTTP" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{ include "fairgate.labels" . }}
spec:
  replicas: {{ int .Values.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{ include "fairgate.labels" . }}
  template:
    metadata:
      labels: {{ include "fairgate.labels" . }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      serviceAccountName: {{ $name }}
      automountServiceAccountToken: {{ include "fairgate.inCluster" . | empty | not }}
      securityContext: {{ include "fairgate.podSecurity" . }}
      terminationGracePeriodSeconds: {{ add .Values.drainSeconds 15 }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      priorityClassName: {{ quote .Values.priorityClassName }}
      topologySpreadConstraints:
      - topologyKey: kubernetes.io/hostname
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels: {{ include "fairgate.labels" . }}
      containers:
      - name: fairgate
        image: {{ required "set `image` to one built from deploy/Dockerfile" .Values.image | quote }}
        args:
        - serve
        - --filename=/etc/fairgate/config
        - --log-format=json
        - --threads={{ int .Values.threads }}
        {{- range .Values.args }}
        - {{ quote . }}
        {{- end }}
        ports:
        - {name: proxy, containerPort: 8080}
        - {name: admin, containerPort: 9180}
        startupProbe:
          httpGet: {path: /livez, port: admin, scheme: {{ $scheme }}}
          periodSeconds: 2
          failureThreshold: 60
        livenessProbe:
          httpGet: {path: /livez, port: admin, scheme: {{ $scheme }}}
          timeoutSeconds: 5
        readinessProbe:
          httpGet: {path: /readyz, port: admin, scheme: {{ $scheme }}}
          periodSeconds: 2
          timeoutSeconds: 5
        lifecycle:
          # New connections keep coming until every node has heard that the pod is leaving.
          preStop: {sleep: {seconds: 5}}
        resources: {{ toJson .Values.resources }}
        securityContext: {{ include "fairgate.containerSecurity" . }}
        volumeMounts:
        - {name: config, mountPath: /etc/fairgate/config, readOnly: true}
        {{- range $index, $secret := $secrets }}
        - {name: secret-{{ $index }}, mountPath: /etc/fairgate/secrets/{{ $secret }}, readOnly: true}
        {{- end }}
      volumes:
      - {name: config, configMap: {name: {{ $name }}}}
      {{- range $index, $secret := $secrets }}
      - {name: secret-{{ $index }}, secret: {secretName: {{ quote $secret }}}}
      {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels: {{ include "fairgate.labels" . }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{ include "fairgate.labels" . }}
