{{- if .Values.grafana.enabled -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "waypost.metadata" (list . "-grafana") | nindent 2 }}
    {{- with .Values.grafana.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
data:
  waypost.json: {{ .Files.Get "dashboards/waypost.json" | quote }}
{{- end }}
