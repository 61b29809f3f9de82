{{- /* Folded into the built-in roles: whoever may run pods in a namespace may run jobs there. */}}
{{- range $role, $verbs := dict "view" "get, list, watch" "edit" "create, update, patch, delete, deletecollection" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $.Release.Name }}-{{ $role }}
  labels:
    {{- include "slatemill.labels" (list $ "operator") | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
rules:
  - apiGroups: [slatemill.dev]
    resources: [mapreducejobs, streamjobs, mapreducejobs/scale, streamjobs/scale]
    verbs: [{{ $verbs }}]
{{- end }}
