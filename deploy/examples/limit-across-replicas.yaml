# One limit across replicas.
#
# Three gateways behind a load balancer count each user's requests in one Valkey or Redis, so a user
# gets 600 a minute in all, whichever replicas they reach. Every replica loads this same file.
#
#   fairgate simulate -f limit-across-replicas.yaml --workload workloads/limit-across-replicas.yaml
apiVersion: fairgate/v1
kind: Gateway
metadata: {name: main}
spec:
  authentication: {tokenFile: keys.csv}
  replicas: 3  # each takes a third of the seats
  store:
    url: redis://127.0.0.1:6379
    onFailure: local  # while the store is away, each replica allows a third
---
apiVersion: fairgate/v1
kind: Backend
metadata: {name: llama}
spec:
  protocol: inference
  servers: ["http://127.0.0.1:8000"]
  seats: 48
---
apiVersion: fairgate/v1
kind: RateLimit
metadata: {name: per-user}
spec:
  per: [user]
  scope: global
  requests: {limit: 600, period: 1m, burst: 30}
