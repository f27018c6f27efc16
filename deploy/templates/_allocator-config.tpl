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
{{- mergeOverwrite $config (deepCopy .Values.allocator.config) | toYaml }}
{{- end }}

{{/*
How long a drain takes, in seconds: the sum of the two steps under "Rolls and scale-in" in
docs/deploy.md, for the longest scrape interval.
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
