{{- define "steelyard.clients" -}}
- podSelector: {}
- namespaceSelector:
    matchLabels: {steelyard.dev/client: "true"}
{{- range .Values.networkPolicy.clientNamespaces }}
- namespaceSelector:
    matchLabels: {kubernetes.io/metadata.name: {{ quote . }}}
{{- end }}
{{- end }}

{{/* No selector can name DNS in every cluster. 5353 is OpenShift's. */}}
{{- define "steelyard.dns" -}}
- ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
- ports: [{port: 5353, protocol: UDP}, {port: 5353, protocol: TCP}]
{{- end }}

{{- if .Values.networkPolicy.enabled }}
{{- $allocators := dict "matchLabels" (include "steelyard.selector" (list . "allocator") | fromYaml) | toJson }}
{{- $metricsds := dict "matchLabels" (include "steelyard.selector" (list . "metricsd") | fromYaml) | toJson }}
{{- $file := include "steelyard.allocatorConfig" . | fromYaml }}

{{- $namespaces := compact (list $file.collector_namespace) }}
{{- with .Values.autoscaling }}
{{- if and .enabled (eq .kind "ScaledObject") }}{{ $namespaces = append $namespaces .kedaNamespace }}{{ end }}
{{- end }}

{{- /* These settings have the allocator call addresses that the chart cannot know. */}}
{{- $kinds := regexFindAll "\"[a-z0-9]+_sd_configs\":" (toJson $file) -1 }}
{{- $calls := without $kinds "\"kubernetes_sd_configs\":" "\"file_sd_configs\":" "\"dns_sd_configs\":" }}
{{- $calls = or $calls (dig "sampling" "enabled" false $file.steelyard) $file.telemetry $file.config.scrape_config_files }}
{{- $calls = or $calls (hasKey $file.prometheus_cr "scrape_config_selector") (dig "steelyard" "metricsd" "address" "" .Values.allocator.config) }}

{{- /* A policy sees the port behind the API server's Service, which differs among distributions. */}}
{{- $apiPorts := list 443 6443 }}
{{- range (lookup "discovery.k8s.io/v1" "EndpointSlice" "default" "kubernetes").ports }}
{{- $apiPorts = append $apiPorts (int .port) | uniq }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "steelyard.metadata" (list . "allocator") | nindent 2 }}
spec:
  podSelector: {{ $allocators }}
  policyTypes: [Ingress, Egress]
  ingress:
    - from: {{- include "steelyard.clients" . | nindent 8 }}
        {{- range $namespaces }}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ quote . }}}
        {{- end }}
      ports:
        - port: 8080
        {{- with include "steelyard.httpsPort" . }}
        - port: {{ . }}
        {{- end }}
    - from: [{podSelector: {{ $allocators }}}]
      ports: [{port: 8081}]
  egress:
    {{- if $calls }}
    - {}
    {{- else }}
    - to: [{podSelector: {{ $allocators }}}]
      ports: [{port: 8081}]
    - to: [{podSelector: {{ $metricsds }}}]
      ports: [{port: 8091}]
    - ports:
        {{- range $apiPorts }}
        - port: {{ . }}
        {{- end }}
    {{- include "steelyard.dns" . | nindent 4 }}
    {{- end }}
{{- if .Values.metricsd.enabled }}
{{- $watch := .Values.metricsd.watch }}
{{- $ports := ternary $apiPorts list $watch.enabled }}
{{- range prepend (ternary $watch.allowedUrls list $watch.enabled) .Values.metricsd.prometheusUrl }}
{{- $url := urlParse . }}
{{- $ports = append $ports (regexFind ":[0-9]+$" $url.host | trimPrefix ":" | default (ternary 443 80 (eq $url.scheme "https")) | int) | uniq }}
{{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "steelyard.metadata" (list . "metricsd") | nindent 2 }}
spec:
  podSelector: {{ $metricsds }}
  policyTypes: [Ingress, Egress]
  ingress:
    - from: {{- include "steelyard.clients" . | nindent 8 }}
      ports: [{port: 8090}, {port: 8091}]
  egress:
    # The API server, and each store: on its URL's port, or a pod, whose port may not be its Service's.
    - ports:
        {{- range $ports }}
        - port: {{ . }}
        {{- end }}
    - to: [{namespaceSelector: {}}]
    {{- include "steelyard.dns" . | nindent 4 }}
{{- end }}
{{- if .Values.collectors.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "steelyard.metadata" (list . "collector") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "steelyard.selector" (list . "collector") | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - from: {{- include "steelyard.clients" . | nindent 8 }}
      ports: [{port: 8888}]
  # Targets can be anywhere. It is spelt out for namespaces that deny by default.
  egress: [{}]
{{- end }}
{{- end }}
