{{- if .Values.networkPolicy.enabled -}}
{{- $own := dict "podSelector" (dict "matchLabels" (include "waypost.releaseSelector" . | fromYaml)) -}}
{{- $clients := prepend (.Values.networkPolicy.clients | default list) $own -}}
{{- $consul := ternary ", {port: consul}" "" ((.Values.consul).enabled | default false) -}}
{{- $dns := ternary ", {port: dns, protocol: UDP}, {port: dns-tcp}" "" .Values.dns.enabled -}}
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
    - ports: [{port: client}{{ $consul }}{{ $dns }}]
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
    - ports: [{port: client}{{ $consul }}]
      from:
        {{- toYaml $clients | nindent 8 }}
{{- end }}
{{- if (.Values.agent).enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "waypost.metadata" (list . "-agent") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "waypost.agentSelector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: client}, {port: consul}{{ $dns }}]
      from:
        {{- toYaml $clients | nindent 8 }}
{{- end }}
{{- end }}
