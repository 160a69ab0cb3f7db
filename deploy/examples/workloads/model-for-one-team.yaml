# Raj may use the team's model. Ann may not, but may use another.
apiVersion: fairgate/v1
kind: Workload
spec:
  callers:
  - &chat
    user: raj
    groups: [team-research]
    request: POST /v1/chat/completions
    model: research-7b
    inputTokens: 200
    outputTokens: 100
    duration: 1s
    burst: 3
  - {<<: *chat, user: ann, groups: [team-search]}
  - {<<: *chat, user: ann, groups: [team-search], model: llama, burst: 5}
