# Scales the inference servers behind the Backend "llama" so that callers want about 80% of their
# seats. Give that Backend `seatsPerServer` and a `dns+http://` server, so that its seats follow.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: llama}
spec:
  scaleTargetRef: {name: llama}
  minReplicaCount: 1
  maxReplicaCount: 8
  triggers:
  - type: prometheus
    # Saturation is already a ratio. The default, AverageValue, would divide it by the replicas.
    metricType: Value
    metadata:
      serverAddress: http://prometheus-operated.monitoring:9090
      query: avg(avg_over_time(fairgate_backend_saturation{backend="llama"}[1m]))
      threshold: "0.8"
      # Without data, hold the replicas instead of scaling in.
      ignoreNullValues: "false"
