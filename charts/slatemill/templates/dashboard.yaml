{{- include "slatemill.defaults" . }}
{{- if and .Values.dashboard.enabled .Values.dashboard.expose }}
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "slatemill.labels" (list . "operator") | nindent 4 }}
spec:
  # Only the leader knows the jobs.
  selector:
    {{- include "slatemill.selector" (list . "operator") | nindent 4 }}
    slatemill.dev/leader: "true"
  ports:
    - {name: http, port: 80, targetPort: dashboard}
{{- end }}
