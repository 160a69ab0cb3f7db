# A job that keeps 64 long requests open, and three people who chat for two of its five minutes.
apiVersion: fairgate/v1
kind: Workload
spec:
  length: 5m
  callers:
  - user: nightly
    groups: [batch]
    request: POST /v1/chat/completions
    model: llama
    inputTokens: 4000
    outputTokens: 800
    duration: 20s
    concurrency: 64
  - user: person
    users: 3
    request: POST /v1/chat/completions
    model: llama
    inputTokens: 300
    outputTokens: 150
    duration: 4s
    rate: 0.5
    arrivals: random
    start: 1m
    stop: 3m
