{{/* What the spec of every pod has. */}}
{{- define "waypost.podDefaults" -}}
automountServiceAccountToken: false
# Links to a Service named waypost would be WAYPOST_… variables, as the flags are.
enableServiceLinks: false
{{- $context := deepCopy (.Values.podSecurityContext | default dict) }}
{{- /* OpenShift assigns the ids from a range of the namespace's, and refuses the image's own. */}}
{{- if .Capabilities.APIVersions.Has "security.openshift.io/v1" }}
  {{- range $id := list "runAsUser" "runAsGroup" "fsGroup" }}
    {{- if eq (get $context $id | int) 10001 }}{{ $_ := unset $context $id }}{{ end }}
  {{- end }}
{{- end }}
securityContext:
  {{- toYaml $context | nindent 2 }}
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
{{- $repository := required "set image.repository to where you pushed the image; there is no public one, so build it from the Dockerfile" .Values.image.repository -}}
image: "{{ $repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end }}

{{/* The annotations of a member's or a relay's pod. A mesh may put its proxy first, where `kubectl exec` would go. */}}
{{- define "waypost.serverAnnotations" -}}
{{- mergeOverwrite (dict "kubectl.kubernetes.io/default-container" "waypost") (.Values.podAnnotations | default dict) | toYaml -}}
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
  httpGet: {path: /livez, port: client, scheme: {{ upper $scheme }}}
  periodSeconds: 1
  failureThreshold: 600
# This asks for no quorum and no working disk: a survivor must stay up for local reads.
livenessProbe:
  httpGet: {path: /livez, port: client, scheme: {{ upper $scheme }}}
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
