{{- /* A budget for a lone member would block every drain of its node. */ -}}
{{- if gt (int .Values.replicas) 1 -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "waypost.metadata" (list . "") | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "waypost.memberSelector" . | nindent 6 }}
{{- end }}
{{- if and (.Values.relay).enabled (gt (int (.Values.relay).replicas) 1) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "waypost.metadata" (list . "-relay") | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "waypost.relaySelector" . | nindent 6 }}
{{- end }}
