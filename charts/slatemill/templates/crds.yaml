{{- /*
Templates, because Helm never upgrades a chart's crds/ folder. They are kept on uninstall, because
deleting a CRD deletes every job of its kind. files/ links to the generated originals.
The command line reads the default storage here, where only an administrator can have written it.
*/}}
{{- $annotations := dict "helm.sh/resource-policy" "keep" "slatemill.dev/storage" (include "slatemill.storage" .) }}
{{- range $file := list "files/mapreducejobs.yaml" "files/streamjobs.yaml" }}
{{- $crd := $.Files.Get $file | fromYaml }}
{{- if not $crd.spec }}
  {{- fail (printf "%s holds no CRD. It is a symbolic link: check the repository out with core.symlinks=true" $file) }}
{{- end }}
---
{{ merge $crd (dict "metadata" (dict "annotations" $annotations)) | toYaml }}
{{- end }}
