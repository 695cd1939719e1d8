{{- if (.Values.relay).enabled -}}
# For clients: the relays that are ready.
apiVersion: v1
kind: Service
metadata:
  {{- include "waypost.metadata" (list . "-relay") | nindent 2 }}
  {{- with .Values.relay.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.relay.service.type }}
  selector:
    {{- include "waypost.relaySelector" . | nindent 4 }}
  ports:
    - {name: client, port: 7400, targetPort: client}
    {{- if (.Values.consul).enabled }}
    - {name: consul, port: 8500, targetPort: consul}
    {{- end }}
---
# For local reads and for metrics when the group is down, and so no relay is ready.
apiVersion: v1
kind: Service
metadata:
  {{- include "waypost.metadata" (list . "-relay-local") | nindent 2 }}
    app.kubernetes.io/component: relay
spec:
  publishNotReadyAddresses: true
  selector:
    {{- include "waypost.relaySelector" . | nindent 4 }}
  ports:
    - {name: client, port: 7400, targetPort: client}
    {{- if (.Values.consul).enabled }}
    - {name: consul, port: 8500, targetPort: consul}
    {{- end }}
{{- end }}
