{{- if .Values.valkey.enabled }}
{{- $name := print (include "fairgate.name" .) "-valkey" }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{ include "fairgate.valkeyLabels" . }}
spec:
  serviceName: {{ $name }}
  selector:
    matchLabels: {{ include "fairgate.valkeyLabels" . }}
  template:
    metadata:
      labels: {{ include "fairgate.valkeyLabels" . }}
    spec:
      automountServiceAccountToken: false
      securityContext: {{ include "fairgate.podSecurity" . }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      containers:
      - name: valkey
        image: {{ quote .Values.valkey.image }}
        command: [valkey-server]
        # A lost or evicted counter would hand a caller a fresh quota.
        args: [--dir, /data, --appendonly, "yes", --maxmemory-policy, noeviction,
               --maxmemory, {{ quote .Values.valkey.maxMemory }}, --requirepass, $(PASSWORD)]
        env:
        - name: PASSWORD
          valueFrom:
            secretKeyRef:
              name: {{ required "set `valkey.passwordSecret` to a Secret with the key `password`" .Values.valkey.passwordSecret | quote }}
              key: password
        ports:
        - {name: valkey, containerPort: 6379}
        readinessProbe:
          tcpSocket: {port: valkey}
        resources: {{ toJson .Values.valkey.resources }}
        securityContext: {{ include "fairgate.containerSecurity" . }}
        volumeMounts:
        - {name: data, mountPath: /data}
  volumeClaimTemplates:
  - metadata: {name: data}
    spec:
      accessModes: [ReadWriteOnce]
      {{- with .Values.valkey.storageClassName }}
      storageClassName: {{ quote . }}
      {{- end }}
      resources:
        requests: {storage: {{ quote .Values.valkey.storage }}}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{ include "fairgate.valkeyLabels" . }}
spec:
  selector: {{ include "fairgate.valkeyLabels" . }}
  ports:
  - {name: valkey, port: 6379, targetPort: valkey}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}
  labels: {{ include "fairgate.valkeyLabels" . }}
spec:
  podSelector:
    matchLabels: {{ include "fairgate.valkeyLabels" . }}
  ingress:
  - from:
    - podSelector:
        matchLabels: {{ include "fairgate.labels" . }}
    ports:
    - {port: valkey}
{{- end }}
