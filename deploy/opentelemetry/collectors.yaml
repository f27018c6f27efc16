# The OpenTelemetry operator runs the collectors, and they poll the allocator of ../base.
apiVersion: opentelemetry.io/v1beta1
kind: OpenTelemetryCollector
metadata:
  name: scrapers
  namespace: steelyard
  labels:
    steelyard.dev/collector: "true"  # the operator copies it to the pods
spec:
  # Set `image` if the operator's default lacks the prometheusremotewrite exporter.
  mode: statefulset
  replicas: 3
  # The allocator drains a terminating pod while it sleeps. This is enough for polls and scrapes
  # every 30 s; see "Rolls and scale-in" in docs/guides/deploy.md.
  lifecycle:
    preStop:
      sleep: {seconds: 180}
  terminationGracePeriodSeconds: 210  # the sleep, and 30 s to send what is queued
  podSecurityContext:
    runAsNonRoot: true
    seccompProfile: {type: RuntimeDefault}
  securityContext:
    allowPrivilegeEscalation: false
    capabilities:
      drop: [ALL]
  config:
    receivers:
      prometheus:
        config:
          scrape_configs: []
        target_allocator:
          endpoint: http://steelyard-allocator
          interval: 30s
          collector_id: ${env:POD_NAME}
    exporters:
      prometheusremotewrite:
        endpoint: http://prometheus.monitoring:9090/api/v1/write
        # Keeps a move from losing samples. Leave it out if the store takes out-of-order samples.
        external_labels:
          collector: ${env:POD_NAME}
    service:
      pipelines:
        metrics:
          receivers: [prometheus]
          exporters: [prometheusremotewrite]
