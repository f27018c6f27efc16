{{/* Each of these takes (list $ PART), where PART is allocator, metricsd or collector. */}}

{{- define "steelyard.name" -}}
{{- $release := (first .).Release.Name -}}
{{- /* A StatefulSet's name must leave room for its revision's hash in a label. */ -}}
{{- if not (regexMatch "^[a-z][-a-z0-9]{0,41}$" $release) -}}
{{- fail "the release's name starts the names of Services and pods: use at most 42 letters, digits and hyphens, with a letter first" -}}
{{- end -}}
{{ $release }}-{{ last . }}
{{- end }}

{{/* For what belongs to no namespace, so that releases of one name in two namespaces do not share it. */}}
{{- define "steelyard.clusterName" -}}
{{ (first .).Release.Namespace }}:{{ include "steelyard.name" . }}
{{- end }}

{{- define "steelyard.selector" -}}
app.kubernetes.io/name: steelyard-{{ last . }}
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
{{- end }}

{{- define "steelyard.metadata" -}}
name: {{ include "steelyard.name" . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels: {{- include "steelyard.selector" . | nindent 2 }}
{{- end }}

{{- define "steelyard.disruptionBudget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "steelyard.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "steelyard.selector" . | nindent 6 }}
{{- end }}

{{/*
A pod template: what all three share, then the part's own pod, then the user's additions.
It takes (list $ PART VALUES POD), where VALUES is the part's section.
*/}}
{{- define "steelyard.podTemplate" -}}
{{- $root := index . 0 }}{{ $values := index . 2 }}{{ $pod := index . 3 | fromYaml }}
{{- $selector := include "steelyard.selector" (slice . 0 2) | fromYaml }}
{{- $image := $values.image | default $root.Values.image }}
{{- if regexMatch ":[^/@]*$" $image.repository }}
{{- $key := ternary "collectors.image" "image" (hasKey $values "image") }}
{{- fail (printf "%s.repository %q ends in a tag or digest: put that in %s.tag" $key $image.repository $key) }}
{{- end }}
{{- $container := first $pod.spec.containers }}
{{- $_ := set $container "image" (printf "%s:%s" $image.repository ($image.tag | default $root.Chart.AppVersion)) }}
{{- $_ = set $container "imagePullPolicy" $image.pullPolicy }}
{{- $_ = set $container "resources" $values.resources }}
{{- $_ = set $container "securityContext" (dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL"))) }}
{{- range $key := list "args" "env" "volumeMounts" }}
{{- $_ = set $container $key (concat (get $container $key) (get $values $key | default list)) }}
{{- end }}
{{- $_ = set $pod.spec "volumes" (concat $pod.spec.volumes ($values.volumes | default list)) }}
{{- $_ = set $pod.spec "securityContext" (dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault")) }}
{{- /* The links would be variables named STEELYARD_*, as the daemons' own settings are. */}}
{{- $_ = set $pod.spec "enableServiceLinks" false }}
{{- with $root.Values.imagePullSecrets }}{{ $_ = set $pod.spec "imagePullSecrets" . }}{{ end }}
{{- $added := dict "labels" (merge $selector ($values.podLabels | default dict)) "annotations" ($values.podAnnotations | default dict) }}
{{- mergeOverwrite $pod (dict "metadata" $added "spec" ($values.podSpec | default dict)) | toYaml }}
{{- end }}

{{/* The rest take $. */}}

{{- define "steelyard.tokens" -}}
{{ .Values.tokensSecret | default (include "steelyard.name" (list . "tokens")) | quote }}
{{- end }}

{{- define "steelyard.probes" -}}
startupProbe:
  httpGet: {path: /livez, port: http}
  periodSeconds: 2
  failureThreshold: 90
livenessProbe:
  httpGet: {path: /livez, port: http}
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: http}
  periodSeconds: 5
  timeoutSeconds: 5
  failureThreshold: 2
{{- end }}
