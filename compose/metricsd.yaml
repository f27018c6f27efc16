# The rules of both demos. Their intervals and ranges suit a Prometheus that has just started.
apiVersion: steelyard.dev/v1
kind: Datasource
metadata:
  name: cpu-idle
spec:
  prometheus:
    query: avg by (instance) (rate(node_cpu_seconds_total{mode="idle"}[10s]))
    interval: 2s
---
apiVersion: steelyard.dev/v1
kind: Datasource
metadata:
  name: irq-pressure
spec:
  prometheus:
    query: rate(node_pressure_irq_stalled_seconds_total[10s]) > 0.005
    interval: 2s
---
apiVersion: steelyard.dev/v1
kind: Datasource
metadata:
  name: free-memory-mb
spec:
  prometheus:
    query: node_memory_MemAvailable_bytes / 1024 / 1024
    interval: 2s
---
apiVersion: steelyard.dev/v1
kind: Pipeline
metadata:
  name: nova-external-scheduler
spec:
  schedulingDomain: nova
  filters:
  - name: generic
    params: {datasource: irq-pressure, maxExcluded: 0.5}
  # This step sees the request: it refuses a host with less free memory than the VM asks for.
  - name: generic
    params: {datasource: free-memory-mb, subtract: {attribute: memory_mb}, exclude: negative}
  weighers:
  - name: generic
    params: {datasource: cpu-idle, scale: [0, 1]}
---
apiVersion: steelyard.dev/v1
kind: Datasource
metadata:
  name: samples-per-scrape
spec:
  prometheus:
    query: |
      max by (job, instance, metrics_path) (max_over_time(scrape_samples_scraped[15m]) > 0)
      or max by (job, instance, metrics_path) (
        label_replace(
          label_replace(
            max_over_time(scrape_samples_scraped{job=~".+/.+"}[15m]) > 0,
            "written_job", "$1", "job", "(.+)"),
          "job", "$1", "job", "[^/]+/(.+)"))
    checkQuery: false
    interval: 2s
---
apiVersion: steelyard.dev/v1
kind: Pipeline
metadata:
  name: target-load
spec:
  schedulingDomain: targets
  weighers:
  - name: generic
    params:
      datasource: samples-per-scrape
      scale: raw
      mapping: {labels: [job, instance, metrics_path]}
