allocation_strategy: least-weighted
config:
  global:
    scrape_interval: 1s
  scrape_configs:
  - job_name: nodes
    static_configs:
    - targets:
      - node-0:9100
      - node-1:9100
      - node-2:9100
      - node-3:9100
      - node-4:9100
      - node-5:9100
      - node-6:9100
      - node-7:9100
      - node-8:9100
      - node-9:9100
  - job_name: pods
    file_sd_configs:
    - files:
      - pods.json
steelyard:
  collectors:
  - name: c0
  - name: c1
  - name: c2
  - name: c3
  - name: c4
  - name: c5
  - name: c6
  - name: c7
  lost_after: 3s
  metricsd:
    load_pipeline: p
  rebalance:
    enabled: false
