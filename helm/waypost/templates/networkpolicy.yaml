{{- if .Values.networkPolicy.enabled -}}
{{- $own := dict "podSelector" (dict "matchLabels" (include "waypost.releaseSelector" . | fromYaml)) -}}
{{- $clients := prepend (.Values.networkPolicy.clients | default list) $own -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "waypost.metadata" (list . "") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "waypost.memberSelector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: peer}]
      from:
        - podSelector:
            matchLabels:
              {{- include "waypost.memberSelector" . | nindent 14 }}
    - ports: [{port: client}{{ if .Values.dns.enabled }}, {port: dns, protocol: UDP}, {port: dns-tcp}{{ end }}]
      from:
        {{- toYaml $clients | nindent 8 }}
{{- if (.Values.relay).enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "waypost.metadata" (list . "-relay") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "waypost.relaySelector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: client}]
      from:
        {{- toYaml $clients | nindent 8 }}
{{- end }}
{{- end }}
