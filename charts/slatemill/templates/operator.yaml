{{- $name := printf "%s-operator" .Release.Name }}
{{- $labels := include "slatemill.labels" (list . "operator") }}
{{- $selector := include "slatemill.selector" (list . "operator") }}
{{- $storage := include "slatemill.storage" . | fromJson }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- $labels | nindent 4 }}
spec:
  # A job has one owner, so the old operator goes before the new one starts. Workers wait for it.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "slatemill.pod" (list . .Values.operator) | nindent 6 }}
      containers:
        - name: operator
          {{- include "slatemill.container" (list . .Values.operator) | nindent 10 }}
          env:
            - {name: SLATEMILL_OPERATOR_URL, value: "http://{{ $name }}.{{ .Release.Namespace }}.svc:8080"}
            - {name: SLATEMILL_WORKER_IMAGE, value: {{ .Values.worker.image | quote }}}
            - {name: SLATEMILL_WORKER_PULL_POLICY, value: {{ .Values.imagePullPolicy | quote }}}
            {{- /* Doubled, so that $(NAME) is expanded in the worker's pod and not in this one. */}}
            - {name: SLATEMILL_WORKER_ENV, value: {{ toJson .Values.worker.env | replace "$" "$$" | quote }}}
            - {name: SLATEMILL_STORAGE_ENDPOINT, value: {{ $storage.endpoint | quote }}}
            - {name: SLATEMILL_STORAGE_BUCKET, value: {{ $storage.bucket | quote }}}
            - {name: SLATEMILL_STORAGE_REGION, value: {{ $storage.region | quote }}}
            - {name: SLATEMILL_STORAGE_CREDENTIALS_SECRET, value: {{ $storage.credentialsSecret | quote }}}
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- $labels | nindent 4 }}
spec:
  selector: {{- $selector | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http}
