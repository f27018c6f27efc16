{{- if not .Values.tokensSecret }}
{{- $stored := (lookup "v1" "Secret" .Release.Namespace (include "steelyard.name" (list . "tokens"))).data | default dict }}
apiVersion: v1
kind: Secret
metadata: {{- include "steelyard.metadata" (list . "tokens") | nindent 2 }}
  # Or the upgrade that names it in tokensSecret would delete it.
  annotations: {helm.sh/resource-policy: keep}
data:
  {{- /* An upgrade keeps them: old and new replicas must accept each other. */}}
  {{- range list "allocator" "metricsd" "reports" }}
  {{ . }}: {{ get $stored . | default (randAlphaNum 48 | b64enc) | quote }}
  {{- end }}
{{- end }}
