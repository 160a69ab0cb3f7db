# A load balancer's probes, while a stranger keeps every seat busy.
apiVersion: fairgate/v1
kind: Workload
spec:
  length: 2m
  callers:
  - {address: 192.0.2.1, request: GET /health, duration: 2ms, rate: 0.5, start: 1s}
  - address: 198.51.100.7
    request: POST /v1/chat/completions
    model: llama
    inputTokens: 500
    outputTokens: 500
    duration: 10s
    concurrency: 8
