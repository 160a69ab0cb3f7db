# An operator in a hot loop, and its neighbour.
apiVersion: fairgate/v1
kind: Workload
spec:
  length: 10s
  callers:
  - user: system:serviceaccount:shop:sync-operator
    request: PUT /api/v1/namespaces/shop/secrets/catalogue
    duration: 20ms
    rate: 500
  - user: system:serviceaccount:shop:frontend
    request: GET /api/v1/namespaces/shop/secrets/catalogue
    duration: 5ms
    rate: 10
