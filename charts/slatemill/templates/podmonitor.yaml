{{- include "slatemill.defaults" . }}
{{- $monitor := .Values.metrics.podMonitor }}
{{- if $monitor.enabled }}
{{- if not .Values.metrics.enabled }}
  {{- fail "metrics.podMonitor.enabled would have nothing to scrape: set metrics.enabled=true" }}
{{- end }}
{{- $labels := merge (dict) $monitor.labels (include "slatemill.labels" (list . "operator") | fromYaml) | toJson }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ .Release.Name }}-operator
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ $labels }}
spec:
  selector:
    matchLabels: {{- include "slatemill.selector" (list . "operator") | nindent 6 }}
  podMetricsEndpoints:
    - {port: metrics, interval: {{ $monitor.interval | quote }}}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ .Release.Name }}-workers
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ $labels }}
spec:
  namespaceSelector:
    {{- with .Values.watchNamespaces }}
    matchNames: {{ toJson . }}
    {{- else }}
    any: true
    {{- end }}
  selector:
    matchLabels: {app.kubernetes.io/managed-by: slatemill}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ $monitor.interval | quote }}
      # The labels by which the operator's series name a job.
      relabelings:
        - {sourceLabels: [__meta_kubernetes_namespace], targetLabel: job_namespace}
        - {sourceLabels: [__meta_kubernetes_pod_label_slatemill_dev_job], targetLabel: job_name}
{{- end }}
