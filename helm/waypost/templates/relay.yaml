{{- /* The parentheses allow for `--reuse-values` from a release that has no such value. */ -}}
{{- if (.Values.relay).enabled -}}
{{- $relay := .Values.relay -}}
{{- $env := include "waypost.upstreamEnv" . | fromYaml -}}
{{- if (.Values.consul).enabled -}}
  {{- $env = merge $env (include "waypost.consulEnv" (list . (($relay.env).WAYPOST_LISTEN | default $env.WAYPOST_LISTEN)) | fromYaml) -}}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "waypost.metadata" (list . "-relay") | nindent 2 }}
spec:
  replicas: {{ int $relay.replicas }}
  {{- if eq $relay.spread "required" }}
  # There may be no node for an extra pod.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  {{- end }}
  selector:
    matchLabels:
      {{- include "waypost.relaySelector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "waypost.relaySelector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- include "waypost.serverAnnotations" . | nindent 8 }}
    spec:
      {{- include "waypost.podDefaults" . | nindent 6 }}
      terminationGracePeriodSeconds: {{ add .Values.stopDelaySeconds 30 }}
      {{- include "waypost.spread" (list $relay.spread (include "waypost.relaySelector" .)) | nindent 6 }}
      containers:
        - name: waypost
          {{- include "waypost.containerDefaults" . | nindent 10 }}
          args:
            - relay
            {{- range $relay.prefixes }}
            - {{ printf "--prefix=%s" . | quote }}
            {{- end }}
          env:
            - name: WAYPOST_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            {{- range $variable, $value := mergeOverwrite $env $relay.env }}
            - name: {{ $variable }}
              value: {{ quote $value }}
            {{- end }}
          ports:
            - {name: client, containerPort: 7400}
            {{- if (.Values.consul).enabled }}
            - {name: consul, containerPort: 8500}
            {{- end }}
          {{- include "waypost.probesAndStop" . | nindent 10 }}
          resources:
            {{- toYaml $relay.resources | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/waypost}
            - {name: auth, mountPath: /etc/waypost/auth, readOnly: true}
            {{- if .Values.tls.existingSecret }}
            - {name: tls, mountPath: /etc/waypost/tls, readOnly: true}
            {{- end }}
      volumes:
        - name: data
          emptyDir: {}
        # Naming the key makes a new pod wait until the token has been made.
        - name: auth
          secret:
            secretName: {{ include "waypost.relaySecret" . | quote }}
            items: [{key: token, path: token}]
        {{- with .Values.tls.existingSecret }}
        - name: tls
          secret:
            secretName: {{ quote . }}
        {{- end }}
{{- end }}
