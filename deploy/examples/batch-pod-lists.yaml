# Confine a batch reader's pod lists.
#
# A report job lists every pod from many workers at once. Left in workload-low it fills that level,
# and each other service account waits behind it. Here its pod lists get a small level of their own;
# whatever else it asks for is classified as before. Both objects also apply to a cluster.
#
#   fairgate simulate --protocol kubernetes --seats 60 --workload workloads/batch-pod-lists.yaml \
#     --compare batch-pod-lists.yaml
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata: {name: batch-reads}
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: 10  # 4% of the seats, beside the 245 shares that are built in
    borrowingLimitPercent: 0      # and no more, however idle the others are
    limitResponse:
      type: Queue
      queuing: {queues: 16, handSize: 4, queueLengthLimit: 50}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {name: batch-pod-lists}
spec:
  matchingPrecedence: 1000  # before service-accounts, at 9000
  priorityLevelConfiguration: {name: batch-reads}
  distinguisherMethod: {type: ByUser}
  rules:
  - subjects:
    - kind: ServiceAccount
      serviceAccount: {namespace: reports, name: batch-reader}
    resourceRules:
    - verbs: [list]
      apiGroups: [""]
      resources: [pods]
      namespaces: ["*"]
      clusterScope: true  # a list of all namespaces at once
