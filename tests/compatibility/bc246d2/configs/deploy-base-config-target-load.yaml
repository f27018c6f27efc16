# yaml-language-server: $schema=../../../schemas/metricsd.json
# Tells the allocator how large each scrape target is, in samples per scrape. In the allocator's
# file, set steelyard.metricsd.load_pipeline to target-load.
apiVersion: steelyard.dev/v1
kind: Datasource
metadata:
  name: samples-per-scrape
spec:
  schedulingDomain: targets
  type: prometheus
  prometheus:
    # A target that is down reports 0 samples. The range and the comparison keep it from looking
    # light. For jobs that drop much in metric_relabel_configs, read
    # scrape_samples_post_metric_relabeling instead.
    query: |
      max by (job, instance, metrics_path) (max_over_time(scrape_samples_scraped[15m]) > 0)
---
# yaml-language-server: $schema=../../../schemas/metricsd.json
apiVersion: steelyard.dev/v1
kind: Pipeline
metadata:
  name: target-load
spec:
  schedulingDomain: targets
  type: filter-weigher
  weighers:
  - name: generic
    params:
      datasource: samples-per-scrape
      scale: raw
      mapping:
        # metrics_path is empty unless a relabel rule sets it. If one address is scraped on several
        # paths in one job, copy __metrics_path__ to it, or they all get the largest size.
        labels: [job, instance, metrics_path]
