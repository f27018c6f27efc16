# yaml-language-server: $schema=../../../schemas/allocator.json
allocation_strategy: least-weighted

# Among the pods of the allocator's own namespace, which allocator.yaml gives as OTELCOL_NAMESPACE.
collector_selector:
  matchLabels: {steelyard.dev/collector: "true"}

config:
  global:
    scrape_interval: 30s
  scrape_configs:
    # Pods with the annotations prometheus.io/scrape and prometheus.io/port, and optionally /path.
    - job_name: pods
      kubernetes_sd_configs:
        - role: pod
      relabel_configs:
        - action: keep
          source_labels:
            - __meta_kubernetes_pod_annotation_prometheus_io_scrape
            - __meta_kubernetes_pod_annotation_prometheus_io_port
            - __meta_kubernetes_pod_phase
          regex: true;\d+;Running
        - source_labels: &ip-and-port
            - __meta_kubernetes_pod_ip
            - __meta_kubernetes_pod_annotation_prometheus_io_port
          regex: ([^:]+);(\d+)
          replacement: $1:$2
          target_label: __address__
        - source_labels: *ip-and-port  # IPv6
          regex: (.*:.*);(\d+)
          replacement: "[$1]:$2"
          target_label: __address__
        - source_labels: [__meta_kubernetes_pod_annotation_prometheus_io_path]
          regex: (.+)
          target_label: __metrics_path__
        - {source_labels: [__meta_kubernetes_namespace], target_label: namespace}
        - {source_labels: [__meta_kubernetes_pod_name], target_label: pod}

# Unused until the component prometheus-cr turns it on.
prometheus_cr:
  service_monitor_selector: {}
  pod_monitor_selector: {}
  probe_selector: {}

steelyard:
  metricsd:
    address: steelyard-metricsd:8091
    token_file: /tokens/metricsd
    load_pipeline: target-load
