# The central Prometheus. Collectors write to it, and metricsd reads from it.
global:
  scrape_interval: 2s

scrape_configs:
  - job_name: steelyard-allocator
    static_configs:
      - targets: [allocator:8080]
  - job_name: steelyard-metricsd
    static_configs:
      - targets: [metricsd:8090]
  - job_name: node
    static_configs:
      - {targets: [targets:9201], labels: {instance: node-1}}
      - {targets: [targets:9202], labels: {instance: node-2}}
      - {targets: [targets:9203], labels: {instance: node-3}}
      - {targets: [targets:9204], labels: {instance: node-4}}
