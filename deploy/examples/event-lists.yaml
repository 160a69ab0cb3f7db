# Confine event lists.
#
# Events are many and are listed whole, most of all during an incident. Every service account's
# lists of them go to a small level with short queues, one flow for each account. Reading, watching
# and writing single events is classified as before. Both objects also apply to a cluster.
#
#   fairgate explain -f event-lists.yaml --user system:serviceaccount:ops:dashboard GET /api/v1/events
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata: {name: event-lists}
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: 5
    borrowingLimitPercent: 100  # up to twice its own seats, while others leave theirs idle
    limitResponse:
      type: Queue
      queuing: {queues: 32, handSize: 2, queueLengthLimit: 10}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {name: event-lists}
spec:
  matchingPrecedence: 1000  # after the control plane's own schemas, which end at 900
  priorityLevelConfiguration: {name: event-lists}
  distinguisherMethod: {type: ByUser}
  rules:
  - subjects:
    - kind: Group
      group: {name: system:serviceaccounts}
    resourceRules:
    - verbs: [list]
      apiGroups: ["", events.k8s.io]  # one resource under two names
      resources: [events]
      namespaces: ["*"]
      clusterScope: true
