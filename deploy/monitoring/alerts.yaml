# Prometheus rules. Only the gateway's series have a `backend` label; an apiserver's do not.
groups:
- name: fairgate
  rules:
  - alert: FairgateDown
    expr: sum(up{job="fairgate"}) == 0 or absent(up{job="fairgate"})
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: No replica of the gateway answers a scrape.
  - alert: FairgateNoHealthyServer
    expr: max by (backend) (fairgate_server_healthy) == 0
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: Every server of {{ $labels.backend }} fails its checks.
  - alert: FairgateUpstreamFailing
    expr: |
      sum by (backend) (rate(fairgate_rejected_requests_total{reason=~"bad-gateway|no-upstream|upstream-timeout"}[5m]))
        > 0.05 * sum by (backend) (rate(apiserver_flowcontrol_dispatched_requests_total{backend!=""}[5m]))
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: Over 5% of the requests for {{ $labels.backend }} get no answer from a server.
  - alert: FairgateReloadFailed
    expr: fairgate_config_last_reload_successful == 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.instance }} runs an old configuration and would not start again. Its log says why."
  - alert: FairgateStoreAway
    expr: fairgate_store_up == 0
    for: 2m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.instance }} cannot reach the store, so global limits follow store.onFailure."
  - alert: FairgateStateNotSaved
    expr: rate(fairgate_state_write_errors_total[5m]) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.instance }} cannot write to its stateDir. A restart would refill quotas."
  - alert: FairgateSaturated
    expr: avg by (backend) (avg_over_time(fairgate_backend_saturation[5m])) > 1
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: Callers want more seats than {{ $labels.backend }} has.
  - alert: FairgateLevelRefusing
    expr: |
      sum by (backend, priority_level) (rate(apiserver_flowcontrol_rejected_requests_total{backend!=""}[5m]))
        > 0.1 * sum by (backend, priority_level) (rate(apiserver_flowcontrol_dispatched_requests_total{backend!=""}[5m]))
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.priority_level }} on {{ $labels.backend }} refuses a request for every ten that it starts, or more."
  - alert: FairgateOutOfConnections
    expr: rate(fairgate_refused_connections_total[5m]) > 0 or rate(fairgate_descriptor_shortages_total[5m]) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.instance }} turns connections away. Raise bounds.connections or the limit on open files."
