{{- if .Values.networkPolicy.enabled -}}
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
    - ports: [{port: client}]
      from:
        - podSelector:
            matchLabels:
              {{- include "waypost.releaseSelector" . | nindent 14 }}
        {{- with .Values.networkPolicy.clients }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
