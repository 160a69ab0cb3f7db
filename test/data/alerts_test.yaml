# For `promtool test rules`.
rule_files: [../../deploy/monitoring/alerts.yaml]
tests:
- name: a busy gateway is quiet, whatever an apiserver refuses
  interval: 1m
  input_series:
  - {series: 'up{job="fairgate", instance="a"}', values: 1x40}
  - {series: 'up{job="fairgate", instance="b"}', values: 0x40}
  - {series: 'fairgate_server_healthy{backend="m", server="1"}', values: 1x40}
  - {series: 'fairgate_server_healthy{backend="m", server="2"}', values: 0x40}
  - {series: 'fairgate_rejected_requests_total{backend="m", reason="bad-gateway"}', values: 0+4x40}
  - {series: 'fairgate_rejected_requests_total{backend="m", reason="quota"}', values: 0+90x40}
  - {series: fairgate_config_last_reload_successful, values: 1x40}
  - {series: 'fairgate_backend_saturation{backend="m"}', values: 0.9x40}
  - {series: fairgate_refused_connections_total, values: 7x40}
  - {series: fairgate_store_up, values: 1x40}
  - {series: fairgate_state_write_errors_total, values: 3x40}
  - {series: 'apiserver_flowcontrol_dispatched_requests_total{backend="m", priority_level="p"}', values: 0+100x40}
  - {series: 'apiserver_flowcontrol_rejected_requests_total{backend="m", priority_level="p"}', values: 0+9x40}
  - {series: 'apiserver_flowcontrol_dispatched_requests_total{priority_level="p"}', values: 0+100x40}
  - {series: 'apiserver_flowcontrol_rejected_requests_total{priority_level="p"}', values: 0+100x40}
  promql_expr_test:
  - {expr: ALERTS, eval_time: 40m, exp_samples: []}
- name: every alert fires
  interval: 1m
  input_series:
  - {series: 'fairgate_server_healthy{backend="m", server="1"}', values: 0x40}
  - {series: 'fairgate_rejected_requests_total{backend="m", reason="bad-gateway"}', values: 0+6x40}
  - {series: fairgate_config_last_reload_successful, values: 0x40}
  - {series: 'fairgate_backend_saturation{backend="m"}', values: 1.1x40}
  - {series: fairgate_refused_connections_total, values: 0+1x40}
  - {series: fairgate_store_up, values: 0x40}
  - {series: fairgate_state_write_errors_total, values: 0+1x40}
  - {series: 'apiserver_flowcontrol_dispatched_requests_total{backend="m", priority_level="p"}', values: 0+100x40}
  - {series: 'apiserver_flowcontrol_rejected_requests_total{backend="m", priority_level="p"}', values: 0+11x40}
  promql_expr_test:
  - expr: count by (alertname) (ALERTS{alertstate="firing"})
    eval_time: 40m
    exp_samples:
    - {labels: '{alertname="FairgateDown"}', value: 1}
    - {labels: '{alertname="FairgateNoHealthyServer"}', value: 1}
    - {labels: '{alertname="FairgateUpstreamFailing"}', value: 1}
    - {labels: '{alertname="FairgateReloadFailed"}', value: 1}
    - {labels: '{alertname="FairgateStoreAway"}', value: 1}
    - {labels: '{alertname="FairgateStateNotSaved"}', value: 1}
    - {labels: '{alertname="FairgateSaturated"}', value: 1}
    - {labels: '{alertname="FairgateLevelRefusing"}', value: 1}
    - {labels: '{alertname="FairgateOutOfConnections"}', value: 1}
