# Required: an image that you built from deploy/Dockerfile, with its tag or digest.
image: ""
imagePullSecrets: []

# Also the Gateway's `replicas`, so that each pod takes its part of the seats.
replicas: 2

# Required: the Backends, and any RateLimits, FlowSchemas and PriorityLevelConfigurations.
objects: []

# Further fields of the Gateway's spec, such as `authentication`. They win over the chart's own.
gateway: {}

# Further flags of `fairgate serve`, such as --access-log=-.
args: []

# Names of Secrets. Each is mounted at /etc/fairgate/secrets/NAME.
secrets: []

# The name of a kubernetes.io/tls Secret for the listener. Without one it speaks plain HTTP.
tlsSecret: ""

# How long open requests may run when a pod stops.
drainSeconds: 30

service:
  type: ClusterIP
  port: 8080
  annotations: {}

# The memory limit leaves room above the Gateway's bounds.bufferBytes, which is 512Mi by default.
resources:
  requests: {cpu: 500m, memory: 256Mi}
  limits: {memory: 1Gi}

# Worker threads. Left to itself, a pod with no CPU limit would start one per CPU of its node.
threads: 2

podAnnotations: {}
nodeSelector: {}
tolerations: []
priorityClassName: ""

# For the Prometheus Operator.
serviceMonitor:
  enabled: false
  labels: {}

# A store for global limits and quotas. It writes to disk and evicts nothing.
valkey:
  enabled: false
  passwordSecret: ""  # Required: the name of a Secret with the key `password`.
  image: valkey/valkey:8.1
  maxMemory: 256mb
  storage: 2Gi
  storageClassName: ""
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 768Mi}  # Rewriting the log can double the memory in use.
