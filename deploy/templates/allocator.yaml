{{- define "steelyard.allocatorPod" -}}
{{- $part := list . "allocator" }}
metadata:
  annotations:
    prometheus.io/scrape: "true"
    prometheus.io/port: "8080"
    checksum/config: {{ include "steelyard.allocatorConfig" . | sha256sum | quote }}
spec:
  serviceAccountName: {{ include "steelyard.name" $part }}
  topologySpreadConstraints:
    - topologyKey: kubernetes.io/hostname
      maxSkew: 1
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels: {{- include "steelyard.selector" $part | nindent 10 }}
      matchLabelKeys: [pod-template-hash]  # or an update can leave both on one node
  containers:
    - name: allocator
      args:
        - --config-file=/conf/targetallocator.yaml
        - --listen-addr=:8080
        - --grpc-addr=:8081
        - --grpc-token-file=/tokens/allocator
        - --state-dir=/state
        - --leader-elect
        - --lease-name={{ include "steelyard.name" $part }}
      env:
        - name: STEELYARD_ADVERTISE_ADDR
          valueFrom:
            fieldRef: {fieldPath: status.podIP}
        {{- if not .Values.allocator.config.collector_namespace }}
        - name: OTELCOL_NAMESPACE
          valueFrom:
            fieldRef: {fieldPath: metadata.namespace}
        {{- end }}
        # For the `steelyard` command, under kubectl exec.
        - name: STEELYARD_TOKEN_FILE
          value: /tokens/allocator
      ports:
        - {name: http, containerPort: 8080}
        - {name: grpc, containerPort: 8081}
        {{- with include "steelyard.httpsPort" . }}
        - {name: https, containerPort: {{ . }}}
        {{- end }}
      {{- include "steelyard.probes" . | nindent 6 }}
      volumeMounts:
        - {name: config, mountPath: /conf, readOnly: true}
        - {name: tokens, mountPath: /tokens, readOnly: true}
        - {name: state, mountPath: /state}
  volumes:
    - name: config
      configMap: {name: {{ include "steelyard.name" $part }}}
    - name: tokens
      secret: {secretName: {{ include "steelyard.tokens" . }}}
    # The other replica outlives a lost pod. This outlives both containers crashing at once.
    - name: state
      emptyDir: {}
{{- end }}

{{- $part := list . "allocator" }}
{{- $_ := required "set image.repository to where you have pushed the Dockerfile's image" .Values.image.repository }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "steelyard.metadata" $part | nindent 2 }}
data:
  targetallocator.yaml: | {{- include "steelyard.allocatorConfig" . | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "steelyard.metadata" $part | nindent 2 }}
spec:
  replicas: {{ .Values.allocator.replicas }}
  selector:
    matchLabels: {{- include "steelyard.selector" $part | nindent 6 }}
  # A new pod is ready once it has the leader's state, so an update moves no target.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template: {{- include "steelyard.podTemplate" (list . "allocator" .Values.allocator (include "steelyard.allocatorPod" .)) | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "steelyard.metadata" $part | nindent 2 }}
spec:
  selector: {{- include "steelyard.selector" $part | nindent 4 }}
  ports:
    - {name: http, port: 80, targetPort: http}
    - {name: grpc, port: 8081, targetPort: grpc, appProtocol: kubernetes.io/h2c}
    {{- if include "steelyard.httpsPort" . }}
    - {name: https, port: 443, targetPort: https}
    {{- end }}
---
{{ include "steelyard.disruptionBudget" $part }}
{{- if not .Values.allocator.createLease }}
---
# It exists beforehand because the right to create cannot be limited to one name.
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata: {{- include "steelyard.metadata" $part | nindent 2 }}
{{- end }}
