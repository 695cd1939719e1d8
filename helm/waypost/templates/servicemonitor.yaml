{{/* How to reach a server's client port. */}}
{{- define "waypost.scrapeEndpoint" -}}
- port: client
  interval: {{ quote .Values.serviceMonitor.interval }}
  scheme: {{ include "waypost.scheme" . }}
  {{- with .Values.tls.existingSecret }}
  tlsConfig:
    # Prometheus connects by address. Members and relays share one certificate, so any name in it will do.
    serverName: {{ include "waypost.name" $ }}-0.{{ include "waypost.domain" $ }}
    ca:
      secret: {name: {{ quote . }}, key: ca.crt}
  {{- end }}
{{- end }}

{{- if .Values.serviceMonitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "waypost.metadata" (list . "") | nindent 2 }}
    {{- with .Values.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "waypost.releaseSelector" . | nindent 6 }}
    # The alerts name the members' Service, and so do not count relays.
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [peers, relay]}
  endpoints:
    {{- include "waypost.scrapeEndpoint" . | nindent 4 }}
{{- with .Values.serviceMonitor.tokenSecret }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "waypost.metadata" (list $ "-v1") | nindent 2 }}
    {{- with $.Values.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "waypost.releaseSelector" $ | nindent 6 }}
      app.kubernetes.io/component: peers
  endpoints:
    {{- include "waypost.scrapeEndpoint" $ | nindent 4 }}
      path: /v1/metrics
      authorization:
        credentials: {name: {{ quote . }}, key: token}
      # The label "service" must name a service in Waypost, and not this chart's Service.
      honorLabels: true
      relabelings:
        - {targetLabel: job, replacement: {{ include "waypost.name" $ }}-peers-v1}
{{- end }}
{{- end }}
