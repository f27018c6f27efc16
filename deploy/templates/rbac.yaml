{{/* An account and its cluster-wide rights. It takes (list $ PART RULES). */}}
{{- define "steelyard.account" -}}
{{- $part := slice . 0 2 }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "steelyard.metadata" $part | nindent 2 }}
{{- with last . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "steelyard.clusterName" $part | quote }}
rules: {{- toYaml . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "steelyard.clusterName" $part | quote }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "steelyard.clusterName" $part | quote }}}
subjects: [{{ include "steelyard.subject" $part }}]
{{- end }}
{{- end }}

{{- define "steelyard.subject" -}}
{kind: ServiceAccount, name: {{ include "steelyard.name" . }}, namespace: {{ (first .).Release.Namespace | quote }}}
{{- end }}

{{- $part := list . "allocator" }}
{{- $name := include "steelyard.name" $part }}
{{- $file := include "steelyard.allocatorConfig" . | fromYaml }}
{{- $scrapeConfigs := and $file.prometheus_cr.enabled (hasKey $file.prometheus_cr "scrape_config_selector") }}
{{- $allDiscovery := or .Values.rbac.allDiscovery $scrapeConfigs }}
{{- $jobs := append ($file.config.scrape_configs | default list) ($file.steelyard.collectors_from | default dict) }}
{{- range $jobs }}{{ range .kubernetes_sd_configs }}
{{- $allDiscovery = or $allDiscovery (ne (toString .role) "pod") .attach_metadata }}
{{- end }}{{ end }}

{{- /* The rules are those of Kustomize's ClusterRoles. */}}
{{- $wanted := dict "steelyard-pods" true "steelyard-discovery" $allDiscovery "steelyard-monitors" $file.prometheus_cr.enabled "steelyard-zones" (dig "zones" "enabled" false $file.steelyard) }}
{{- $rules := list }}
{{- range $path, $_ := .Files.Glob "{base,components/*}/rbac.yaml" }}
{{- range $.Files.Get $path | splitList "\n---" }}
{{- with fromYaml . }}{{ if and (eq .kind "ClusterRole") (get $wanted .metadata.name) }}{{ $rules = concat $rules .rules }}{{ end }}{{ end }}
{{- end }}
{{- end }}
{{- if $scrapeConfigs }}
{{- $rules = append $rules (fromYaml "{apiGroups: [monitoring.coreos.com], resources: [scrapeconfigs], verbs: [list, watch]}") }}
{{- end }}
{{ include "steelyard.account" (append $part $rules) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "steelyard.metadata" $part | nindent 2 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $name }}]
    verbs: [get, update]
  {{- if .Values.allocator.createLease }}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "steelyard.metadata" $part | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: [{{ include "steelyard.subject" $part }}]
{{- $secrets := include "steelyard.clusterName" (list . "monitor-secrets") | quote }}
{{- $watched := $file.prometheus_cr.secret_namespaces | default (list ($file.collector_namespace | default .Release.Namespace)) }}
{{- range .Values.rbac.secretNamespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: {{ $secrets }}, namespace: {{ quote . }}}
rules:
  - {apiGroups: [""], resources: [secrets, configmaps], verbs: [get]}
  {{- if has . $watched }}
  - {apiGroups: [""], resources: [secrets], verbs: [list, watch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: {{ $secrets }}, namespace: {{ quote . }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $secrets }}}
subjects: [{{ include "steelyard.subject" $part }}]
{{- end }}
{{- if .Values.collectors.enabled }}
---
{{- include "steelyard.account" (list . "collector" .Values.collectors.rules) }}
{{- end }}
{{- if and .Values.metricsd.enabled .Values.metricsd.watch.enabled }}
{{- $metricsd := list . "metricsd" }}
{{- $role := include "steelyard.clusterName" $metricsd | quote }}
{{- $namespace := .Values.metricsd.watch.namespace | default .Release.Namespace | quote }}
---
{{- include "steelyard.account" (append $metricsd list) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: {{ $role }}, namespace: {{ $namespace }}}
rules:
  {{- range .Files.Get "base/rbac.yaml" | splitList "\n---" }}
  {{- with fromYaml . }}{{ if and (eq .kind "Role") (eq .metadata.name "steelyard-rules") }}{{ toYaml .rules | nindent 2 }}{{ end }}{{ end }}
  {{- end }}
  {{- with .Values.metricsd.watch.secrets }}
  - {apiGroups: [""], resources: [secrets], resourceNames: {{ toJson . }}, verbs: [get]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: {{ $role }}, namespace: {{ $namespace }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $role }}}
subjects: [{{ include "steelyard.subject" $metricsd }}]
{{- end }}
