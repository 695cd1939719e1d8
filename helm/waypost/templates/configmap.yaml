{{- $name := include "waypost.name" . -}}
{{- /* A stopped group keeps its size. */ -}}
{{- $size := int .Values.replicas | default (int (include "waypost.installedSize" .)) -}}
{{- $peers := list -}}
{{- range until $size -}}
  {{- $peers = append $peers (printf "%s-%d=%s-%d.%s:7401" $name . $name . (include "waypost.domain" $)) -}}
{{- end -}}
# These are not in the pod template, so that scaling restarts nobody.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "waypost.metadata" (list . "") | nindent 2 }}
  annotations:
    # The volumes outlive an uninstall, and so must the size of the group that is on them.
    helm.sh/resource-policy: keep
data:
  runningScheme: {{ ternary (include "waypost.scheme" .) "" (gt (int .Values.replicas) 0) | quote }}
  size: {{ quote $size }}
  peers: {{ join "," $peers | quote }}
