{{- if .Values.minio.enabled }}
{{- $name := printf "%s-minio" .Release.Name }}
{{- /* Made once and then read back, so that an upgrade does not lock running jobs out. */}}
{{- $password := lookup "v1" "Secret" .Release.Namespace $name | dig "data" "AWS_SECRET_ACCESS_KEY" (randAlphaNum 32 | b64enc) }}
{{- range $namespace := append (include "slatemill.jobNamespaces" . | fromJsonArray) .Release.Namespace | uniq }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- if and $.Values.minio.persistence.enabled (eq $namespace $.Release.Namespace) }}
  {{- /* Kept with the claim, so that workers' keys still work after a new install. */}}
  annotations: {helm.sh/resource-policy: keep}
  {{- end }}
  name: {{ $name }}
  namespace: {{ $namespace | quote }}
  labels: {{- include "slatemill.labels" (list $ "minio") | nindent 4 }}
data:
  AWS_ACCESS_KEY_ID: {{ b64enc "slatemill" }}
  AWS_SECRET_ACCESS_KEY: {{ $password }}
{{- end }}
{{- end }}
