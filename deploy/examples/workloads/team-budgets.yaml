# Two members of one team ask for twice its pace until its day's quota is gone. Another team is modest.
apiVersion: fairgate/v1
kind: Workload
spec:
  length: 2h
  callers:
  - &chat
    user: ann
    groups: [team-search]
    request: POST /v1/chat/completions
    model: llama
    inputTokens: 1500
    outputTokens: 500
    duration: 5s
    rate: 0.5
    arrivals: random
  - {<<: *chat, user: sam}
  - {<<: *chat, user: raj, groups: [team-research], rate: 0.1}
