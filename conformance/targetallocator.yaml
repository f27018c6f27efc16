# In the operator's forms: sorted keys, selectors in lower case, nulls, Go's durations and floats.
# The tests add the strategy. Jobs name a kubeconfig only because nothing here runs in a pod.
collector_not_ready_grace_period: 30s
collector_selector:
  matchlabels:
    app.kubernetes.io/component: opentelemetry-collector
  matchexpressions: []
config:
  global:
    label_limit: 64
    metric_name_validation_scheme: legacy
    scrape_interval: 20s
  scrape_configs:
  - job_name: static a/b
    basic_auth:
      password: hunter2
      username: reader
    body_size_limit: 1.5MB
    label_limit: 0
    relabel_configs:
    - action: drop
      regex: t1.*
      source_labels:
      - __address__
    - action: hashmod
      modulus: 1e+06
      source_labels:
      - __address__
      target_label: bucket
    - action: dropequal
      source_labels:
      - zone
      target_label: bucket
    sample_limit: 1e+06
    static_configs:
    - labels:
        zone: east
      targets: [t0:80, t1:80, t2:80, t3:80, t4:80, t5:80, t6:80, t7:80, t8:80, t9:80, t9:80]
  - job_name: listed
    bearer_token: hunter2
    file_sd_configs:
    - files:
      - $LIST_FILE
    http_sd_configs:
    - url: $LIST_URL
    metric_name_validation_scheme: utf8
    scrape_interval: 5s
    scrape_native_histograms: true
  - job_name: pods
    kubernetes_sd_configs:
    - kubeconfig_file: $KUBECONFIG_FILE
      namespaces:
        names:
        - shop
      role: pod
    relabel_configs:
    - action: keep
      regex: metrics
      source_labels:
      - __meta_kubernetes_pod_container_port_name
    - action: labelmap
      regex: __meta_kubernetes_pod_label_(.+)
  - job_name: services
    kubernetes_sd_configs:
    - kubeconfig_file: $KUBECONFIG_FILE
      role: service
  - job_name: nothing
    static_configs: []
prometheus_cr:
  enabled: true
  evaluation_interval: 30s
  pod_monitor_namespace_selector:
    matchlabels:
      tier: paying
    matchexpressions: []
  pod_monitor_selector:
    matchlabels: {}
    matchexpressions: []
  probe_namespace_selector: null
  probe_selector:
    matchlabels: {}
    matchexpressions: []
  scrape_classes:
  - default: true
    name: everyone
    relabelings:
    - replacement: east
      targetLabel: cluster
  - metricRelabelings:
    - action: drop
      regex: go_.*
      sourceLabels:
      - __name__
    name: mesh
    tlsConfig:
      caFile: /mesh/ca.pem
  scrape_config_namespace_selector: null
  scrape_config_selector:
    matchlabels: {}
    matchexpressions: []
  scrape_interval: 1m0s
  secret_namespaces:
  - shop
  service_monitor_namespace_selector:
    matchlabels: {}
    matchexpressions: []
  service_monitor_selector:
    matchlabels: {}
    matchexpressions:
    - key: release
      operator: In
      values:
      - prod
