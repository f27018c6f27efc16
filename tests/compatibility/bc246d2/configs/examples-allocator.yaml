# yaml-language-server: $schema=../schemas/allocator.json
# Try it:  steelyard-allocator --config-file examples/allocator.yaml --once
allocation_strategy: least-weighted

config:
  global:
    scrape_interval: 15s
  scrape_configs:
    - job_name: kube-state-metrics
      static_configs:
        - targets: [127.0.0.1:9101]
    - job_name: apps
      file_sd_configs:
        - files: [targets.yaml]  # beside this file
      relabel_configs:
        - {source_labels: [env], regex: test, action: drop}

steelyard:
  collectors:
    - name: collector-0
    - name: collector-1
  weight_overrides:
    - {match: {job: kube-state-metrics}, weight: 12}
  # To balance by measured size, run metricsd with target-load.yaml and add:
  # metricsd: {address: 127.0.0.1:8091, load_pipeline: target-load}
