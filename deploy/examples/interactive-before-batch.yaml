# Interactive before batch inference.
#
# People's requests stay in the built-in level `default`, which has 30 shares and lends them all.
# Batch jobs own one seat in sixteen and borrow the rest while it is idle. When a person needs a
# seat back, the newest batch request is cancelled, and queued again if its client has seen nothing.
#
#   fairgate simulate --seats 16 --workload workloads/interactive-before-batch.yaml \
#     --compare interactive-before-batch.yaml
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
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: batch
  annotations:
    fairgate/preemptible: "true"
    fairgate/max-queue-wait: 10m  # a job would rather wait than be refused
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: 2
    limitResponse:
      type: Queue
      queuing: {queues: 16, handSize: 2, queueLengthLimit: 500}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {name: batch}
spec:
  priorityLevelConfiguration: {name: batch}
  distinguisherMethod: {type: ByUser}
  rules:
  - subjects:
    - kind: Group
      group: {name: batch}
    nonResourceRules:
    - {verbs: ["*"], nonResourceURLs: ["*"]}
