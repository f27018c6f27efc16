{{- $namespace := quote .Release.Namespace }}
{{- if .Values.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ quote .Release.Name }}
  namespace: {{ $namespace }}
  labels: {{ toJson .Values.podMonitor.labels }}
spec:
  jobLabel: app.kubernetes.io/name  # the alerts take the replicas of one job for one service
  selector:
    matchLabels: {app.kubernetes.io/instance: {{ quote .Release.Name }}}
    matchExpressions:
      - key: app.kubernetes.io/name
        operator: In
        values: [steelyard-allocator, steelyard-metricsd, steelyard-collector]
  podMetricsEndpoints: [{port: http}]
{{- end }}
{{- if .Values.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ quote .Release.Name }}
  namespace: {{ $namespace }}
  labels: {{ toJson .Values.alerts.labels }}
spec: {{- .Files.Get "monitoring/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "steelyard.name" (list . "dashboard") }}
  namespace: {{ $namespace }}
  labels: {{ toJson .Values.dashboard.labels }}
data:
  steelyard.json: {{ .Files.Get "monitoring/dashboard.json" | toJson }}
{{- end }}
