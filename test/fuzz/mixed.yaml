# What the targets `request` and `log` decide by.
apiVersion: fairgate/v1
kind: Gateway
metadata: {name: main}
spec: {stateDir: /nonexistent, bounds: {longRunning: 2}}
---
apiVersion: fairgate/v1
kind: Backend
metadata: {name: cluster}
spec:
  protocol: kubernetes
  servers: ["http://127.0.0.1:1"]
  match: {pathPrefixes: [/api/v1, /apis, /healthz, /debug]}
  seats: 2
---
apiVersion: fairgate/v1
kind: Backend
metadata: {name: llama}
spec:
  protocol: inference
  servers: ["http://127.0.0.1:1"]
  match: {models: ["llama*"]}
  seats: 2
  tokensPerSeat: 1000
  tokenCost: {cachedInput: 0.1, output: 4}
---
apiVersion: fairgate/v1
kind: Backend
metadata: {name: rest}
spec: {protocol: inference, servers: ["http://127.0.0.1:1"], seats: 1, passPaths: [/open]}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata: {name: batch, annotations: {fairgate/preemptible: "true"}}
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: 1
    limitResponse: {type: Queue, queuing: {queues: 4, handSize: 2, queueLengthLimit: 1}}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {name: batch, annotations: {fairgate/distinguisher: "header:authorization"}}
spec:
  priorityLevelConfiguration: {name: batch}
  matchingPrecedence: 500
  rules:
  - subjects: [{kind: Group, group: {name: batch}}]
    resourceRules: [{verbs: [list], apiGroups: [""], resources: [pods], namespaces: ["*"]}]
    nonResourceRules: [{verbs: ["*"], nonResourceURLs: [/v1/*]}]
---
apiVersion: fairgate/v1
kind: RateLimit
metadata: {name: paced}
spec:
  match: {users: [ann], sourceCIDRs: [192.0.2.0/24, "2001:db8::/32"]}
  per: [namespace, address]
  requests: {limit: 1, period: 1s}
  concurrency: 2
  maxWait: 2s
---
apiVersion: fairgate/v1
kind: RateLimit
metadata: {name: budget}
spec:
  match: {backends: [llama, rest]}
  per: [user, model]
  tokens: {limit: 100000, period: 1m}
  quota: {tokens: 1000000, period: month}
  maxOutputTokens: 4096
---
apiVersion: eventratelimit.admission.k8s.io/v1alpha1
kind: Configuration
limits: [{type: SourceAndObject, qps: 1, burst: 1, cacheSize: 2}]
