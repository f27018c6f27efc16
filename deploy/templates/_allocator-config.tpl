{{/* The allocator's file: Kustomize's, then what this release's parts need, then the user's. */}}
{{- define "steelyard.allocatorConfig" -}}
{{- $config := .Files.Get "base/config/targetallocator.yaml" | fromYaml }}
{{- $settings := dict "reports" (dict "enabled" .Values.collectors.enabled "token_file" "/tokens/reports") }}
{{- if .Values.metricsd.enabled }}
{{- $address := printf "%s:8091" (include "steelyard.name" (list . "metricsd")) }}
{{- $_ := set $settings "metricsd" (set $config.steelyard.metricsd "address" $address) }}
{{- end }}
{{- with .Values.autoscaling }}{{ if .targetLoad }}
{{- $_ := set $settings "sizing" (dict "target_load" .targetLoad "spare" .spare "min" .min "max" .max) }}
{{- end }}{{ end }}
{{- $_ := set $config "steelyard" $settings }}
{{- if hasKey .Values.allocator.config "collector_selector" }}
{{- $_ = unset $config "collector_selector" }}
{{- else if .Values.collectors.enabled }}
{{- $_ = set $config.collector_selector.matchLabels "app.kubernetes.io/instance" .Release.Name }}
{{- end }}
{{- $config = mergeOverwrite $config (deepCopy .Values.allocator.config) }}
{{- if .Values.collectors.enabled }}
{{- $refusal := "allocator.config.%s would leave the chart's collectors with no targets, since %s: remove it, or set collectors.enabled to false" }}
{{- range list "collectors" "collectors_from" }}
{{- if get ($config.steelyard | default dict) . }}
{{- fail (printf $refusal (print "steelyard." .) "the allocator then ignores collector_selector") }}
{{- end }}
{{- end }}
{{- if ne (toString ($config.collector_namespace | default .Release.Namespace)) .Release.Namespace }}
{{- fail (printf $refusal "collector_namespace" (print "they run in the namespace " .Release.Namespace)) }}
{{- end }}
{{- end }}
{{- toYaml $config }}
{{- end }}

{{/* The port of the allocator's HTTPS listener, or nothing if that is off. */}}
{{- define "steelyard.httpsPort" -}}
{{- with .Values.allocator.config.https }}{{ if .enabled }}
{{- regexFind ":[0-9]+$" (toString (.listen_addr | default ":8443")) | trimPrefix ":" | required "allocator.config.https.listen_addr must end in a port, as :8443 does" }}
{{- end }}{{ end }}
{{- end }}

{{/*
How long a drain takes, in seconds: the sum of the two steps under "Rolls and scale-in" in
docs/guides/deploy.md, for the longest scrape interval.
*/}}
{{- define "steelyard.drainSeconds" -}}
{{- $file := include "steelyard.allocatorConfig" . | fromYaml }}
{{- $default := dig "config" "global" "scrape_interval" "1m" $file }}
{{- $intervals := list }}
{{- range $file.config.scrape_configs }}{{ $intervals = append $intervals (.scrape_interval | default $default) }}{{ end }}
{{- if $file.config.scrape_config_files }}{{ $intervals = append $intervals $default }}{{ end }}
{{- if $file.prometheus_cr.enabled }}{{ $intervals = append $intervals ($file.prometheus_cr.scrape_interval | default "30s") }}{{ end }}
{{- $units := dict "ms" 0.001 "s" 1 "m" 60 "h" 3600 "d" 86400 "w" 604800 "y" 31536000 }}
{{- $longest := 0 }}
{{- range $intervals }}
{{- $seconds := 0 }}
{{- range regexFindAll "[0-9]+[a-z]+" (toString .) -1 }}
{{- $seconds = addf $seconds (mulf (regexFind "[0-9]+" .) (get $units (regexFind "[a-z]+" .))) }}
{{- end }}
{{- $longest = maxf $longest $seconds }}
{{- end }}
{{- addf 25 (mulf 2 .Values.collectors.pollSeconds) (mulf 3.1 $longest) | ceil | int }}
{{- end }}
