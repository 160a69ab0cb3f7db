# Budgets per team.
#
# Each group whose name starts with team- has one budget, which its members share: a pace for the
# minute, and a quota for the day. A new team needs only its rows in keys.csv.
#
#   fairgate simulate -f team-budgets.yaml --workload workloads/team-budgets.yaml
apiVersion: fairgate/v1
kind: Gateway
metadata: {name: main}
spec:
  authentication: {tokenFile: keys.csv}
  stateDir: state  # so that a restart does not refill the quotas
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
metadata: {name: team-budget}
spec:
  per: ["group:team-"]
  tokens: {limit: 60000, period: 1m}
  quota: {tokens: 5000000, period: day}  # UTC
  maxOutputTokens: 2048                  # so that one request cannot spend it all
