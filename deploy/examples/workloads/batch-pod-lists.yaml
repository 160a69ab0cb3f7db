# A controller at a steady pace, and from the tenth second a job that lists pods from 80 workers.
apiVersion: fairgate/v1
kind: Workload
spec:
  length: 1m
  callers:
  - user: system:serviceaccount:web:controller
    request: GET /api/v1/namespaces/web/configmaps/settings
    duration: 100ms
    rate: 100
    arrivals: random
  - user: system:serviceaccount:reports:batch-reader
    request: GET /api/v1/pods
    duration: 500ms
    replyBytes: 1M
    concurrency: 80
    start: 10s
    stop: 40s
