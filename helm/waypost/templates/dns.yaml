{{- if .Values.dns.enabled -}}
# A member answers from its own copy, so names resolve with no quorum too.
apiVersion: v1
kind: Service
metadata:
  {{- include "waypost.metadata" (list . "-dns") | nindent 2 }}
spec:
  {{- with .Values.dns.clusterIP }}
  clusterIP: {{ quote . }}
  {{- end }}
  publishNotReadyAddresses: true
  selector:
    {{- include "waypost.memberSelector" . | nindent 4 }}
  ports:
    - {name: dns, port: 53, targetPort: dns, protocol: UDP}
    - {name: dns-tcp, port: 53, targetPort: dns-tcp}
{{- end }}
