# Block a runaway client.
#
# A level with no shares that may not borrow has no seats, so fairgate answers each of this
# account's requests with 429 and Retry-After, which client-go obeys. Delete the FlowSchema to let it
# back in. Requests that hold no seat, such as exec and followed logs, still pass; a RateLimit with
# `deny: true` stops those too.
#
#   fairgate simulate -f runaway-client.yaml --workload workloads/runaway-client.yaml
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata: {name: blocked}
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: 0
    borrowingLimitPercent: 0
    limitResponse: {type: Reject}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {name: runaway-client}
spec:
  matchingPrecedence: 10  # before every built-in schema but exempt and probes
  priorityLevelConfiguration: {name: blocked}
  rules:
  - subjects:
    - kind: ServiceAccount
      serviceAccount: {namespace: shop, name: sync-operator}
    resourceRules:
    - {verbs: ["*"], apiGroups: ["*"], resources: ["*"], namespaces: ["*"], clusterScope: true}
    nonResourceRules:
    - {verbs: ["*"], nonResourceURLs: ["*"]}
