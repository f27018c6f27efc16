# Every collector's file. compose.yaml fills in the name.
global:
  scrape_interval: 2s
  external_labels:
    # Each needs its own: while a target moves, two collectors write its series.
    collector: COLLECTOR_NAME

scrape_configs:
  - job_name: kube-state-metrics
    http_sd_configs:
      - url: http://allocator:8080/jobs/kube-state-metrics/targets?collector_id=COLLECTOR_NAME
        refresh_interval: 2s
  - job_name: ingress
    http_sd_configs:
      - url: http://allocator:8080/jobs/ingress/targets?collector_id=COLLECTOR_NAME
        refresh_interval: 2s
  - job_name: apps
    http_sd_configs:
      - url: http://allocator:8080/jobs/apps/targets?collector_id=COLLECTOR_NAME
        refresh_interval: 2s

remote_write:
  - url: http://prometheus:9090/api/v1/write
    remote_timeout: 5s
    queue_config: {batch_send_deadline: 1s}
    # The exporters' own samples are only ballast. The sizes of `apps` are left out too, so that
    # both sources can be seen: metricsd sizes the other jobs, and reports size this one.
    write_relabel_configs:
      - {source_labels: [__name__], regex: up|scrape_.*, action: keep}
      - {source_labels: [job, __name__], regex: apps;scrape_.*, action: drop}
  # Reports, which tell the allocator how each scrape went and how large it was.
  - url: http://allocator:8080/api/v1/write?collector_id=COLLECTOR_NAME
    remote_timeout: 5s
    queue_config: {batch_send_deadline: 1s}
    metadata_config: {send: false}
    write_relabel_configs:
      - {source_labels: [__name__], regex: up|scrape_.*, action: keep}
