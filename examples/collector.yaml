# Prometheus as collector-0 of allocator.yaml. It does not fetch jobs from the allocator, so each
# job is repeated here with the same name, interval and relabel rules.
global:
  scrape_interval: 15s
  external_labels:
    # While a target moves, two collectors write its series, and this keeps them apart. Leave it
    # out if the store takes out-of-order samples: see docs/explanation/duplicates.md.
    collector: collector-0

scrape_configs:
  - job_name: kube-state-metrics
    http_sd_configs:
      - url: http://127.0.0.1:8080/jobs/kube-state-metrics/targets?collector_id=collector-0
        refresh_interval: 10s
  - job_name: apps
    http_sd_configs:
      - url: http://127.0.0.1:8080/jobs/apps/targets?collector_id=collector-0
        refresh_interval: 10s
    relabel_configs:
      - {source_labels: [env], regex: test, action: drop}

remote_write:
  - url: http://127.0.0.1:9090/api/v1/write
