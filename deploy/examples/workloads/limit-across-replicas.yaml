# Ann sends three times her limit, and Sam half of his.
apiVersion: fairgate/v1
kind: Workload
spec:
  length: 1m
  callers:
  - {user: ann, request: POST /v1/embeddings, model: llama, inputTokens: 50, duration: 80ms, rate: 30}
  - {user: sam, request: POST /v1/embeddings, model: llama, inputTokens: 50, duration: 80ms, rate: 5}
