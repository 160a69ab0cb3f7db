# Exempt health checks by strangers.
#
# A load balancer probes without credentials. If its probe queues behind a flood, a server that is
# only busy looks dead. This lets such probes skip the queue. Anyone can then send them without
# bound, so list only paths that cost nothing to answer; each covers the paths below it too.
#
# A kubernetes backend has the last three built in, as the schema `probes`. An inference backend
# that checks keys also needs `authentication.anonymous: true`, and the paths in its `passPaths`.
#
#   fairgate simulate --seats 4 --workload workloads/health-checks.yaml --compare health-checks.yaml
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {name: health-checks}
spec:
  matchingPrecedence: 100
  priorityLevelConfiguration: {name: exempt}
  rules:
  - subjects:
    - kind: Group
      group: {name: system:unauthenticated}
    nonResourceRules:
    - verbs: [get]
      nonResourceURLs: [/health, /healthz, /livez, /readyz]
