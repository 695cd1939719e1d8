{{/* The variables with which a relay or an agent follows the members, as YAML. */}}
{{- define "waypost.upstreamEnv" -}}
{{- /* No size is in this, so that scaling or stopping the group replaces no pod. They learn the other members. */ -}}
{{- $upstream := list -}}
{{- range until 3 -}}
  {{- $host := printf "%s-%d.%s" (include "waypost.name" $) . (include "waypost.domain" $) -}}
  {{- $upstream = append $upstream (printf "%s://%s:7400" (include "waypost.scheme" $) $host) -}}
{{- end -}}
WAYPOST_DATA_DIR: /var/lib/waypost/data
WAYPOST_LISTEN: {{ print (include "waypost.anyHost" .) ":7400" | quote }}
WAYPOST_TOKEN_FILE: /etc/waypost/auth/token
WAYPOST_UPSTREAM: {{ join "," $upstream | quote }}
{{- if .Values.tls.existingSecret }}
WAYPOST_TLS_CERT: /etc/waypost/tls/tls.crt
WAYPOST_TLS_KEY: /etc/waypost/tls/tls.key
WAYPOST_TLS_CA: /etc/waypost/tls/ca.crt
{{- end }}
{{- end }}

{{/* The variables of Consul's API, as YAML. Takes the root, and the address that the server listens on for clients. */}}
{{- define "waypost.consulEnv" -}}
{{- $consul := (first .).Values.consul | default dict -}}
WAYPOST_CONSUL_LISTEN: {{ regexReplaceAll ":[0-9]+$" (last .) ":8500" | quote }}
WAYPOST_CONSUL_DATACENTER: {{ $consul.datacenter | default "dc1" | quote }}
{{- with $consul.keyRoot }}
WAYPOST_CONSUL_KEY_ROOT: {{ quote . }}
{{- end }}
{{- end }}
