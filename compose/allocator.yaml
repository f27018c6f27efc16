allocation_strategy: least-weighted

config:
  global:
    scrape_interval: 2s
  scrape_configs:
    - job_name: kube-state-metrics
      static_configs:
        - targets: [targets:9101]
    - job_name: ingress
      static_configs:
        - targets: [targets:9102, targets:9103]
    - job_name: apps
      static_configs:
        - targets: [targets:9104, targets:9105, targets:9106, targets:9107, targets:9108]
        - targets: [targets:9109, targets:9110, targets:9111, targets:9112]

steelyard:
  collectors:
    - name: collector-0
    - name: collector-1
    - name: collector-2
  # A target's size comes from metricsd if that knows it, and else from the collectors' reports.
  metricsd:
    address: metricsd:8091
    token_file: /run/steelyard/token
    load_pipeline: target-load
  reports:
    enabled: true
    # Only this stack and this machine can reach the port. Anywhere else, set token_file.
    allow_unauthenticated: true
  # Far hastier than the defaults, so that there is something to watch.
  lost_after: 15s
  stable_after: 15s
  rebalance: {interval: 2s, tolerance: 0.04, max_moved: 1, cooldown: 0s}
