{{- define "steelyard.collectorPod" -}}
{{- $part := list . "collector" }}
{{- $sleep := .Values.collectors.preStopSeconds | default (include "steelyard.drainSeconds" .) | int }}
metadata:
  labels:
    steelyard.dev/collector: "true"
  annotations:
    prometheus.io/scrape: "true"
    prometheus.io/port: "8888"
    checksum/config: {{ include "steelyard.collectorConfig" . | sha256sum | quote }}
spec:
  serviceAccountName: {{ include "steelyard.name" $part }}
  automountServiceAccountToken: {{ not (empty .Values.collectors.rules) }}
  terminationGracePeriodSeconds: {{ add $sleep 30 }}  # the sleep, and time to send what is queued
  topologySpreadConstraints:
    {{- range list "topology.kubernetes.io/zone" "kubernetes.io/hostname" }}
    - topologyKey: {{ . }}
      maxSkew: 1
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels: {{- include "steelyard.selector" $part | nindent 10 }}
    {{- end }}
  containers:
    - name: collector
      args: [--config=/conf/collector.yaml]
      env:
        - name: POD_NAME
          valueFrom:
            fieldRef: {fieldPath: metadata.name}
        - name: POD_IP
          valueFrom:
            fieldRef: {fieldPath: status.podIP}
        - name: STEELYARD_REPORTS_TOKEN
          valueFrom:
            secretKeyRef: {name: {{ include "steelyard.tokens" . }}, key: reports}
      ports:
        - {name: http, containerPort: 8888}
      readinessProbe:
        httpGet: {path: /metrics, port: http}
        periodSeconds: 5
        timeoutSeconds: 5
      # The allocator drains a terminating pod while it sleeps.
      lifecycle:
        preStop:
          sleep: {seconds: {{ $sleep }}}
      volumeMounts:
        - {name: config, mountPath: /conf, readOnly: true}
  volumes:
    - name: config
      configMap: {name: {{ include "steelyard.name" $part }}}
{{- end }}

{{- if .Values.collectors.enabled }}
{{- $part := list . "collector" }}
{{- /*
An autoscaler owns the count, so it is left out. But taking it out of a running StatefulSet would
reset it to 1. So once the chart has set it, which the annotation records, it repeats the live one.
*/}}
{{- $replicas := toString .Values.collectors.replicas }}
{{- if .Values.autoscaling.enabled }}
{{- $live := lookup "apps/v1" "StatefulSet" .Release.Namespace (include "steelyard.name" $part) }}
{{- $replicas = and (dig "metadata" "annotations" "steelyard.dev/sets-replicas" "" $live) (toString $live.spec.replicas) }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "steelyard.metadata" $part | nindent 2 }}
data:
  collector.yaml: | {{- include "steelyard.collectorConfig" . | nindent 4 }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "steelyard.metadata" $part | nindent 2 }}
  {{- if $replicas }}
  annotations: {steelyard.dev/sets-replicas: "true"}
  {{- end }}
spec:
  {{- with $replicas }}
  replicas: {{ . }}
  {{- end }}
  serviceName: {{ include "steelyard.name" $part }}  # nothing calls a collector, so there is no Service
  podManagementPolicy: Parallel  # for scaling; a roll still takes one pod at a time
  minReadySeconds: {{ mul .Values.collectors.pollSeconds 3 }}  # so a roll stops at a pod that crashes on its targets
  selector:
    matchLabels: {{- include "steelyard.selector" $part | nindent 6 }}
  template: {{- include "steelyard.podTemplate" (list . "collector" .Values.collectors (include "steelyard.collectorPod" .)) | nindent 4 }}
---
{{ include "steelyard.disruptionBudget" $part }}
{{- end }}
