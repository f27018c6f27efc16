{{/* What `steelyard collector-config --format otel` prints, for any pod. A test compares the two. */}}
{{- define "steelyard.collectorDefaults" -}}
{{- $allocator := printf "http://%s" (include "steelyard.name" (list . "allocator")) }}
{{- $reports := (include "steelyard.allocatorConfig" . | fromYaml).steelyard.reports.enabled }}
{{- with .Values.collectors }}
{{- if eq (empty .remoteWriteUrl) (empty .otlpUrl) }}
{{- fail "set one of collectors.remoteWriteUrl and collectors.otlpUrl, or collectors.enabled=false" }}
{{- end }}
{{- $poll := printf "%dms" (mul .pollSeconds 1000) }}
receivers:
  prometheus:
    target_allocator:
      endpoint: {{ $allocator }}
      collector_id: ${env:POD_NAME}
      interval: {{ $poll }}
      http_sd_config: {refresh_interval: {{ $poll }}}
      timeout: 30s
    {{- if and .otlpUrl .externalLabel }}
    config:
      global:
        external_labels: {collector_id: "${env:POD_NAME}"}
    {{- end }}
processors:
  memory_limiter: {check_interval: 1s, limit_percentage: 80, spike_limit_percentage: 15}
  batch: {}
  {{- if $reports }}
  batch/steelyard: {timeout: 5s, send_batch_max_size: 8192}
connectors:
  routing:
    default_pipelines: [metrics]
    table:
      - context: metric
        condition: >-
          name == "up" or name == "scrape_duration_seconds" or name == "scrape_samples_scraped"
          or name == "scrape_samples_post_metric_relabeling"
        pipelines: [metrics, metrics/steelyard]
  {{- end }}
exporters:
  {{- if .otlpUrl }}
  otlp_http:
    endpoint: {{ .otlpUrl | quote }}
  {{- else }}
  prometheus_remote_write:
    endpoint: {{ .remoteWriteUrl | quote }}
    {{- if .externalLabel }}
    external_labels: {collector: "${env:POD_NAME}"}
    {{- end }}
  {{- end }}
  {{- if $reports }}
  otlp_http/steelyard:
    metrics_endpoint: {{ $allocator }}/v1/metrics?collector_id=${env:POD_NAME}
    timeout: 5s
    sending_queue: {queue_size: 8, num_consumers: 4, block_on_overflow: false}
    retry_on_failure: {initial_interval: 1s, max_interval: 5s, max_elapsed_time: 30s}
    headers: {Authorization: "Bearer ${env:STEELYARD_REPORTS_TOKEN}"}
  {{- end }}
service:
  pipelines:
    metrics:
      receivers: [{{ ternary "routing" "prometheus" $reports }}]
      processors: [memory_limiter, batch]
      exporters: [{{ ternary "prometheus_remote_write" "otlp_http" (empty .otlpUrl) }}]
    {{- if $reports }}
    metrics/scrapes: {receivers: [prometheus], exporters: [routing]}
    metrics/steelyard:
      receivers: [routing]
      processors: [batch/steelyard]
      exporters: [otlp_http/steelyard]
    {{- end }}
  telemetry:
    metrics:
      readers:
        - pull:
            exporter:
              prometheus:
                host: ${env:POD_IP}
                port: 8888
                without_scope_info: true
                without_type_suffix: true
                without_units: true
        {{- if $reports }}
        - periodic:
            interval: 10000
            timeout: 5000
            exporter:
              otlp:
                protocol: http/protobuf
                endpoint: {{ $allocator }}/v1/metrics
                compression: gzip
                headers:
                  - {name: X-Steelyard-Collector, value: "${env:POD_NAME}"}
                  - {name: Authorization, value: "Bearer ${env:STEELYARD_REPORTS_TOKEN}"}
        {{- end }}
{{- end }}
{{- end }}

{{- define "steelyard.collectorConfig" -}}
{{ mergeOverwrite (include "steelyard.collectorDefaults" . | fromYaml) (deepCopy .Values.collectors.config) | toYaml }}
{{- end }}
