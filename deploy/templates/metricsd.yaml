{{- define "steelyard.metricsdFiles" -}}
{{ merge (deepCopy .Values.metricsd.files) (dict "target-load.yaml" (.Files.Get "base/config/target-load.yaml")) | toYaml }}
{{- end }}

{{- define "steelyard.metricsdPod" -}}
{{- $part := list . "metricsd" }}
{{- $watch := .Values.metricsd.watch }}
metadata:
  annotations:
    prometheus.io/scrape: "true"
    prometheus.io/port: "8090"
    checksum/config: {{ include "steelyard.metricsdFiles" . | sha256sum | quote }}
spec:
  {{- if $watch.enabled }}
  serviceAccountName: {{ include "steelyard.name" $part }}
  {{- else }}
  automountServiceAccountToken: false
  {{- end }}
  topologySpreadConstraints:
    - topologyKey: kubernetes.io/hostname
      maxSkew: 1
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels: {{- include "steelyard.selector" $part | nindent 10 }}
      matchLabelKeys: [pod-template-hash]  # or an update can leave both on one node
  containers:
    - name: metricsd
      command: [steelyard-metricsd]
      args:
        - --config-file=/conf
        - --listen-addr=:8090
        - --grpc-addr=:8091
        - --grpc-token-file=/tokens/metricsd
        - --state-dir=/state
        {{- if $watch.enabled }}
        - {{ print "--watch-namespace=" ($watch.namespace | default "$(NAMESPACE)") | quote }}
        - --allow-url=$(STEELYARD_PROMETHEUS_URL)
        {{- range $watch.allowedUrls }}
        - {{ print "--allow-url=" . | quote }}
        {{- end }}
        {{- end }}
      env:
        - name: STEELYARD_PROMETHEUS_URL
          value: {{ required "set metricsd.prometheusUrl to the store that the collectors write to" .Values.metricsd.prometheusUrl | quote }}
        # For the `steelyard` command, under kubectl exec.
        - name: STEELYARD_TOKEN_FILE
          value: /tokens/metricsd
        - name: NAMESPACE
          valueFrom:
            fieldRef: {fieldPath: metadata.namespace}
      ports:
        - {name: http, containerPort: 8090}
        - {name: grpc, containerPort: 8091}
      {{- include "steelyard.probes" . | nindent 6 }}
      # It goes on answering schedulers until the Service has stopped sending them here.
      lifecycle:
        preStop:
          sleep: {seconds: 5}
      volumeMounts:
        - {name: config, mountPath: /conf, readOnly: true}
        - {name: tokens, mountPath: /tokens, readOnly: true}
        - {name: state, mountPath: /state}
  volumes:
    - name: state
      emptyDir: {sizeLimit: {{ .Values.metricsd.stateSizeLimit | quote }}}
    - name: config
      configMap: {name: {{ include "steelyard.name" $part }}}
    - name: tokens
      secret:
        secretName: {{ include "steelyard.tokens" . }}
        items:
          - {key: metricsd, path: metricsd}
{{- end }}

{{- if .Values.metricsd.enabled }}
{{- $part := list . "metricsd" }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "steelyard.metadata" $part | nindent 2 }}
data: {{- include "steelyard.metricsdFiles" . | nindent 2 }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "steelyard.metadata" $part | nindent 2 }}
spec:
  replicas: {{ .Values.metricsd.replicas }}
  selector:
    matchLabels: {{- include "steelyard.selector" $part | nindent 6 }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template: {{- include "steelyard.podTemplate" (list . "metricsd" .Values.metricsd (include "steelyard.metricsdPod" .)) | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "steelyard.metadata" $part | nindent 2 }}
spec:
  selector: {{- include "steelyard.selector" $part | nindent 4 }}
  ports:
    - {name: http, port: 8090, targetPort: http}
    - {name: grpc, port: 8091, targetPort: grpc, appProtocol: kubernetes.io/h2c}
---
{{ include "steelyard.disruptionBudget" $part }}
{{- end }}
