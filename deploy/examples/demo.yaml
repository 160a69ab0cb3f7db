# What `fairgate demo` serves: a small cluster and a small model behind one listener. The demo puts
# its stand-ins in place of the two servers.
apiVersion: fairgate/v1
kind: Gateway
metadata: {name: demo}
spec:
  authentication:
    tokenFile: demo-keys.csv
---
apiVersion: fairgate/v1
kind: Backend
metadata: {name: cluster}
spec:
  protocol: kubernetes
  servers: ["https://127.0.0.1:6443"]
  match: {pathPrefixes: [/api, /apis, /version]}
  seats: 12
---
apiVersion: fairgate/v1
kind: Backend
metadata: {name: model}
spec:
  protocol: inference
  servers: ["http://127.0.0.1:8000"]
  seats: 4
---
# Tenants wait their turn, each in queues of its own.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata: {name: tenants}
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: 1200
    borrowingLimitPercent: 0
    limitResponse:
      type: Queue
      queuing: {queues: 64, handSize: 4, queueLengthLimit: 50}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: tenants
  annotations: {fairgate/backends: cluster}
spec:
  priorityLevelConfiguration: {name: tenants}
  matchingPrecedence: 500
  distinguisherMethod: {type: ByUser}
  rules:
  - subjects: [{kind: Group, group: {name: tenants}}]
    resourceRules:
    - {verbs: ["*"], apiGroups: ["*"], resources: ["*"], namespaces: ["*"], clusterScope: true}
---
# Bots get two seats and no queue.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata: {name: bots}
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: 150
    borrowingLimitPercent: 0
    limitResponse: {type: Reject}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: bots
  annotations: {fairgate/backends: cluster}
spec:
  priorityLevelConfiguration: {name: bots}
  matchingPrecedence: 500
  rules:
  - subjects: [{kind: Group, group: {name: bots}}]
    resourceRules:
    - {verbs: ["*"], apiGroups: ["*"], resources: ["*"], namespaces: ["*"], clusterScope: true}
---
# And a small budget of the model's tokens.
apiVersion: fairgate/v1
kind: RateLimit
metadata: {name: bot-tokens}
spec:
  match: {groups: [bots]}
  per: [user]
  tokens: {limit: 40, period: 1m}
