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
    #
    # An OpenTelemetry collector writes job as NAMESPACE/JOB once a processor, such as
    # k8sattributes, sets service.namespace. A job's own name may hold slashes too, so the second
    # half adds each size under the name without its first part, where that has no size of its own.
    # written_job keeps two namespaces' series distinct until they are aggregated.
    query: |
      max by (job, instance, metrics_path) (max_over_time(scrape_samples_scraped[15m]) > 0)
      or max by (job, instance, metrics_path) (
        label_replace(
          label_replace(
            max_over_time(scrape_samples_scraped{job=~".+/.+"}[15m]) > 0,
            "written_job", "$1", "job", "(.+)"),
          "job", "$1", "job", "[^/]+/(.+)"))
    # In most fleets the second half matches no series, which would be reported as a likely typo.
    checkQuery: false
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
