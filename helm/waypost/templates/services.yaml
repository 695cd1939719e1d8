# For clients: the members that are ready.
apiVersion: v1
kind: Service
metadata:
  {{- include "waypost.metadata" (list . "") | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "waypost.memberSelector" . | nindent 4 }}
  ports:
    - {name: client, port: 7400, targetPort: client}
    {{- if (.Values.consul).enabled }}
    - {name: consul, port: 8500, targetPort: consul}
    {{- end }}
---
# For local reads when there is no quorum, and so no member is ready.
apiVersion: v1
kind: Service
metadata:
  {{- include "waypost.metadata" (list . "-local") | nindent 2 }}
spec:
  publishNotReadyAddresses: true
  selector:
    {{- include "waypost.memberSelector" . | nindent 4 }}
  ports:
    - {name: client, port: 7400, targetPort: client}
    {{- if (.Values.consul).enabled }}
    - {name: consul, port: 8500, targetPort: consul}
    {{- end }}
---
# Gives each member a host name, which the others need before any of them can be ready.
apiVersion: v1
kind: Service
metadata:
  {{- include "waypost.metadata" (list . "-peers") | nindent 2 }}
    app.kubernetes.io/component: peers
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "waypost.memberSelector" . | nindent 4 }}
  ports:
    - {name: client, port: 7400, targetPort: client}
    - {name: peer, port: 7401, targetPort: peer}
