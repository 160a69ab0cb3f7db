# A model kept to one team.
#
# Anyone outside team-research who names one of its fine-tuned models gets 403. Every other model
# stays open to all.
#
#   fairgate simulate -f model-for-one-team.yaml --workload workloads/model-for-one-team.yaml
apiVersion: fairgate/v1
kind: Gateway
metadata: {name: main}
spec:
  authentication: {tokenFile: keys.csv}
---
apiVersion: fairgate/v1
kind: Backend
metadata: {name: llama}
spec:
  protocol: inference
  servers: ["http://127.0.0.1:8000"]
  seats: 16
---
apiVersion: fairgate/v1
kind: RateLimit
metadata: {name: research-models}
spec:
  match: {models: [research-*]}
  except: {groups: [team-research]}
  deny: true
