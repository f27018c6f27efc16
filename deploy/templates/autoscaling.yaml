{{- if .Values.autoscaling.enabled }}
{{- if not .Values.collectors.enabled }}{{ fail "autoscaling.enabled needs collectors.enabled" }}{{ end }}
{{- $sizing := (include "steelyard.allocatorConfig" . | fromYaml).steelyard.sizing }}
{{- $_ := required "set autoscaling.targetLoad to the samples per scrape that one collector should carry" .Values.autoscaling.targetLoad }}
{{- if gt (int $sizing.min) (int $sizing.max) }}{{ fail "autoscaling.min is above autoscaling.max" }}{{ end }}
{{- $part := list . "collector" }}
{{- /* The advice is a number of pods, so a target of 1 for each pod asks for just that many. */}}
{{- if eq .Values.autoscaling.kind "ScaledObject" }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {{- include "steelyard.metadata" $part | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: StatefulSet, name: {{ include "steelyard.name" $part }}}
  minReplicaCount: {{ $sizing.min }}
  maxReplicaCount: {{ $sizing.max }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior: {{ toJson .Values.autoscaling.behavior }}
  triggers:
    - type: metrics-api
      metricType: AverageValue
      metadata:
        url: http://{{ include "steelyard.name" (list . "allocator") }}.{{ .Release.Namespace }}.svc/sizing
        valueLocation: desired_collectors
        targetValue: "1"
{{- else }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {{- include "steelyard.metadata" $part | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: StatefulSet, name: {{ include "steelyard.name" $part }}}
  minReplicas: {{ $sizing.min }}
  maxReplicas: {{ $sizing.max }}
  behavior: {{ toJson .Values.autoscaling.behavior }}
  metrics:
    - type: External
      external:
        metric: {name: steelyard_allocator_desired_collectors}
        target: {type: AverageValue, averageValue: "1"}
{{- end }}
{{- end }}
