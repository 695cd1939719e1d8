{{/* What the spec of every pod has. */}}
{{- define "waypost.podDefaults" -}}
automountServiceAccountToken: false
# Links to a Service named waypost would be WAYPOST_… variables, as the flags are.
enableServiceLinks: false
securityContext:
  {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- with .Values.nodeSelector }}
nodeSelector:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .Values.tolerations }}
tolerations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .Values.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- end }}

{{/* What every container has. */}}
{{- define "waypost.containerDefaults" -}}
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end }}

{{/* Keeps pods on different nodes and in different zones. Takes "preferred" or "required", and their selector. */}}
{{- define "waypost.spread" -}}
affinity:
  podAntiAffinity:
    {{- $apart := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" (dict "matchLabels" (last . | fromYaml)) }}
    {{- if eq (first .) "required" }}
    requiredDuringSchedulingIgnoredDuringExecution:
      - {{- toYaml $apart | nindent 8 }}
    {{- else }}
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 100
        podAffinityTerm:
          {{- toYaml $apart | nindent 10 }}
    {{- end }}
topologySpreadConstraints:
  - topologyKey: topology.kubernetes.io/zone
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels:
        {{- last . | nindent 8 }}
{{- end }}

{{/* What the container of a member or a relay has. */}}
{{- define "waypost.probesAndStop" -}}
{{- $scheme := include "waypost.scheme" . -}}
# A server loads all its sections before it answers.
startupProbe:
  httpGet: {path: /healthz, port: client, scheme: {{ upper $scheme }}}
  periodSeconds: 1
  failureThreshold: 600
# This asks for no quorum: a survivor must stay up for local reads.
livenessProbe:
  httpGet: {path: /healthz, port: client, scheme: {{ upper $scheme }}}
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 3
readinessProbe:
  httpGet: {path: /readyz, port: client, scheme: {{ upper $scheme }}}
  periodSeconds: 2
  timeoutSeconds: 2
  failureThreshold: 2
lifecycle:
  preStop:
    exec:
      command: [sleep, {{ int .Values.stopDelaySeconds | quote }}]
{{- end }}

{{/*
The spec of a pod that runs a script as a client of the group. It gets the root token and the CA,
but neither the cluster secret nor the TLS key. Takes a dict:

  root    the root context
  script  a name in scripts/
  env     more variables, as a list
  claim   a PersistentVolumeClaim to mount at /backups
*/}}
{{- define "waypost.clientPod" -}}
{{- $tls := .root.Values.tls.existingSecret -}}
{{ include "waypost.podDefaults" .root }}
restartPolicy: Never
containers:
  - name: {{ .script }}
    {{- include "waypost.containerDefaults" .root | nindent 4 }}
    command:
      - bash
      - -c
      {{- /* Kubernetes expands $(NAME) in a command, and reads $$ as $. */}}
      - |
        {{- .root.Files.Get (printf "scripts/%s.sh" .script) | replace "$" "$$" | trim | nindent 8 }}
    env:
      - name: NAME
        value: {{ include "waypost.name" .root }}
      - name: WAYPOST_ENDPOINTS
        value: {{ include "waypost.endpoints" .root | quote }}
      - name: WAYPOST_TOKEN_FILE
        value: /etc/waypost/root-token
      {{- if $tls }}
      - name: WAYPOST_TLS_CA
        value: /etc/waypost/ca.crt
      {{- end }}
      {{- toYaml .env | nindent 6 }}
    resources:
      requests: {cpu: 10m, memory: 32Mi}
    volumeMounts:
      - {name: credentials, mountPath: /etc/waypost, readOnly: true}
      {{- if .claim }}
      - {name: backups, mountPath: /backups}
      {{- end }}
volumes:
  - name: credentials
    projected:
      sources:
        - secret:
            name: {{ include "waypost.authSecret" .root | quote }}
            items: [{key: root-token, path: root-token}]
        {{- if $tls }}
        - secret:
            name: {{ quote $tls }}
            items: [{key: ca.crt, path: ca.crt}]
        {{- end }}
  {{- with .claim }}
  - name: backups
    persistentVolumeClaim:
      claimName: {{ quote . }}
  {{- end }}
{{- end }}
