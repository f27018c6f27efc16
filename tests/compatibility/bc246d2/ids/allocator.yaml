config:
  scrape_configs:
  - job_name: plain
    file_sd_configs:
    - files:
      - groups.json
  - job_name: "serviceMonitor/shop/w\xE9b app/0"
    file_sd_configs:
    - files:
      - groups.json
    scheme: https
    metrics_path: /probe
    params:
      module:
      - http_2xx
      - second
    scrape_interval: 1m30s
    scrape_timeout: 2500ms
  - job_name: relabeled
    file_sd_configs:
    - files:
      - groups.json
    relabel_configs:
    - action: labelmap
      regex: __meta_kubernetes_pod_label_(.+)
    - action: replace
      source_labels:
      - __address__
      target_label: __param_target
    - action: replace
      source_labels:
      - __address__
      target_label: __address__
      regex: (.*):80
      replacement: $1:81
    - action: lowercase
      source_labels:
      - app
      target_label: lower
    - action: uppercase
      source_labels:
      - zone
      target_label: upper
    - action: hashmod
      source_labels:
      - __address__
      target_label: shard
      modulus: 7
    - action: labeldrop
      regex: a1|b
  - job_name: sharded
    file_sd_configs:
    - files:
      - groups.json
    relabel_configs:
    - action: hashmod
      source_labels:
      - __address__
      target_label: __tmp_hash
      modulus: 2
    - action: keep
      source_labels:
      - __tmp_hash
      - __tmp_disable_sharding
      regex: 0;|.+;.+
steelyard:
  collectors:
  - name: collector-0
  - name: collector-1
  - name: collector-2
  - name: collector-3
  - name: collector-4
