{{/* 45 characters leave room for "-backup" in a CronJob's 52. */}}
{{- define "waypost.name" -}}
{{- $derived := ternary .Release.Name (printf "%s-waypost" .Release.Name) (contains "waypost" .Release.Name) -}}
{{- .Values.fullnameOverride | default $derived | trunc 45 | trimSuffix "-" -}}
{{- end }}

{{- define "waypost.authSecret" -}}
{{- .Values.auth.existingSecret | default (printf "%s-auth" (include "waypost.name" .)) -}}
{{- end }}

{{- define "waypost.relaySecret" -}}
{{- .Values.relay.existingSecret | default (printf "%s-relay-token" (include "waypost.name" .)) -}}
{{- end }}

{{/* The host on which a server listens on all of its pod's addresses. */}}
{{- define "waypost.anyHost" -}}
{{ if .Values.ipv6 }}[::]{{ else }}0.0.0.0{{ end }}
{{- end }}

{{/* A member's host name is its pod's name, a dot, and this. */}}
{{- define "waypost.domain" -}}
{{ include "waypost.name" . }}-peers.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{- define "waypost.scheme" -}}
{{ if .Values.tls.existingSecret }}https{{ else }}http{{ end }}
{{- end }}

{{/* Every member's URL, with commas between. */}}
{{- define "waypost.endpoints" -}}
{{- range $ordinal := until (int .Values.replicas) -}}
{{ if $ordinal }},{{ end }}{{ include "waypost.scheme" $ }}://{{ include "waypost.name" $ }}-{{ $ordinal }}.{{ include "waypost.domain" $ }}:7400
{{- end -}}
{{- end }}

{{/* Selects every pod of the release: members, relays, agents and jobs. */}}
{{- define "waypost.releaseSelector" -}}
app.kubernetes.io/name: waypost
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "waypost.memberSelector" -}}
{{ include "waypost.releaseSelector" . }}
app.kubernetes.io/component: member
{{- end }}

{{- define "waypost.relaySelector" -}}
{{ include "waypost.releaseSelector" . }}
app.kubernetes.io/component: relay
{{- end }}

{{- define "waypost.agentSelector" -}}
{{ include "waypost.releaseSelector" . }}
app.kubernetes.io/component: agent
{{- end }}

{{- define "waypost.labels" -}}
{{ include "waypost.releaseSelector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* Annotations that keep an object when it is no longer rendered, or the release is uninstalled. */}}
{{- define "waypost.keep" -}}
helm.sh/resource-policy: keep
argocd.argoproj.io/sync-options: Prune=false,Delete=false
argocd.argoproj.io/compare-options: IgnoreExtraneous
{{- end }}

{{/* An object's name, namespace and labels. Takes the root and a suffix for the name. */}}
{{- define "waypost.metadata" -}}
{{- $root := first . -}}
name: {{ include "waypost.name" $root }}{{ last . }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "waypost.labels" $root | nindent 2 }}
{{- end }}
