{{- if and .Values.alerts.enabled (int .Values.replicas) -}}
{{- $name := include "waypost.name" . -}}
{{- $group := printf "%s/%s" .Release.Namespace $name -}}
{{- $members := printf `namespace="%s",service="%s-peers"` .Release.Namespace $name -}}
{{- $v1 := printf `namespace="%s",job="%s-peers-v1"` .Release.Namespace $name -}}
{{- $replicas := int .Values.replicas -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "waypost.metadata" (list . "") | nindent 2 }}
    {{- with .Values.alerts.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  {{- .Files.Get "rules/alerts.yaml" | replace `job="waypost-v1"` $v1 | replace `job="waypost"` $members | trim | nindent 2 }}
    - name: waypost-chart
      rules:
        - alert: WaypostWrongSize
          expr: max by (namespace, service) (waypost_voters{ {{- $members -}} }) != {{ $replicas }}
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: The group {{ $group }} does not have {{ $replicas }} voters.
{{- end }}
