{{- include "waypost.check" . -}}
{{- $name := include "waypost.name" . -}}
{{- $scheme := include "waypost.scheme" . -}}
{{- $env := dict
  "WAYPOST_DATA_DIR" "/var/lib/waypost/data"
  "WAYPOST_LISTEN" (print (include "waypost.anyHost" .) ":7400")
  "WAYPOST_PEER_LISTEN" (print (include "waypost.anyHost" .) ":7401")
  "WAYPOST_REJOIN" "true"
  "WAYPOST_ROOT_TOKEN_FILE" "/etc/waypost/auth/root-token"
  "WAYPOST_CLUSTER_SECRET_FILE" "/etc/waypost/auth/cluster-secret"
  "WAYPOST_TOKEN_FILE" "/etc/waypost/auth/root-token"
-}}
{{- /* WAYPOST_TOKEN_FILE and WAYPOST_ENDPOINTS are for commands run through `kubectl exec`. */ -}}
{{- if .Values.tls.existingSecret -}}
  {{- $env = merge $env (dict
    "WAYPOST_TLS_CERT" "/etc/waypost/tls/tls.crt"
    "WAYPOST_TLS_KEY" "/etc/waypost/tls/tls.key"
    "WAYPOST_TLS_CA" "/etc/waypost/tls/ca.crt"
    "WAYPOST_ENDPOINTS" (printf "https://$(WAYPOST_NAME).%s:7400" (include "waypost.domain" .))
  ) -}}
{{- end -}}
{{- /* The other ports are on the address that the member listens on for clients, which may be IPv6. */ -}}
{{- $listen := .Values.env.WAYPOST_LISTEN | default $env.WAYPOST_LISTEN -}}
{{- if (.Values.consul).enabled -}}
  {{- $env = merge $env (include "waypost.consulEnv" (list . $listen) | fromYaml) -}}
{{- end -}}
{{- if .Values.dns.enabled -}}
  {{- $_ := set $env "WAYPOST_DNS_LISTEN" (regexReplaceAll ":[0-9]+$" $listen ":7453") -}}
{{- end -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "waypost.metadata" (list . "") | nindent 2 }}
  annotations:
    waypost/scheme: {{ $scheme }}
spec:
  replicas: {{ int .Values.replicas }}
  serviceName: {{ $name }}-peers
  # No member is ready without a quorum, so none may wait for another to be ready.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "waypost.memberSelector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "waypost.memberSelector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- include "waypost.serverAnnotations" . | nindent 8 }}
    spec:
      {{- include "waypost.podDefaults" . | nindent 6 }}
      terminationGracePeriodSeconds: {{ add .Values.stopDelaySeconds 30 }}
      {{- include "waypost.spread" (list .Values.spread (include "waypost.memberSelector" .)) | nindent 6 }}
      containers:
        - name: waypost
          {{- include "waypost.containerDefaults" . | nindent 10 }}
          args: [serve]
          env:
            - name: WAYPOST_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: WAYPOST_PEERS
              valueFrom:
                configMapKeyRef: {name: {{ $name }}, key: peers}
            {{- range $variable, $value := mergeOverwrite $env .Values.env }}
            - name: {{ $variable }}
              value: {{ quote $value }}
            {{- end }}
          ports:
            - {name: client, containerPort: 7400}
            - {name: peer, containerPort: 7401}
            {{- if (.Values.consul).enabled }}
            - {name: consul, containerPort: 8500}
            {{- end }}
            {{- if .Values.dns.enabled }}
            - {name: dns, containerPort: 7453, protocol: UDP}
            - {name: dns-tcp, containerPort: 7453}
            {{- end }}
          {{- include "waypost.probesAndStop" . | nindent 10 }}
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          # Secrets are mounted whole, since a subPath never sees a change.
          volumeMounts:
            - {name: data, mountPath: /var/lib/waypost}
            - {name: auth, mountPath: /etc/waypost/auth, readOnly: true}
            {{- if .Values.tls.existingSecret }}
            - {name: tls, mountPath: /etc/waypost/tls, readOnly: true}
            {{- end }}
      volumes:
        - name: auth
          secret:
            secretName: {{ include "waypost.authSecret" . | quote }}
        {{- with .Values.tls.existingSecret }}
        - name: tls
          secret:
            secretName: {{ quote . }}
        {{- end }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ quote .Values.storage.size }}
