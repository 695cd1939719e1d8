{{- if (.Values.agent).enabled -}}
{{- $agent := .Values.agent -}}
{{- $secret := required "set agent.existingSecret to a Secret whose key token can read everything, and write services and drains" $agent.existingSecret -}}
{{- $env := include "waypost.upstreamEnv" . | fromYaml -}}
{{- $listen := ($agent.env).WAYPOST_LISTEN | default $env.WAYPOST_LISTEN -}}
{{- $env = merge $env (include "waypost.consulEnv" (list . $listen) | fromYaml) -}}
{{- if .Values.dns.enabled -}}
  {{- $_ := set $env "WAYPOST_DNS_LISTEN" (regexReplaceAll ":[0-9]+$" $listen ":8600") -}}
{{- end -}}
{{- if $agent.servicesConfigMap -}}
  {{- $_ := set $env "WAYPOST_SERVICES" "/etc/waypost/services" -}}
{{- end -}}
{{- /* The pod's defaults, with the agents' own placement. */ -}}
{{- $values := deepCopy .Values -}}
{{- $_ := set $values "nodeSelector" $agent.nodeSelector -}}
{{- $_ := set $values "tolerations" $agent.tolerations -}}
{{- $pod := include "waypost.podDefaults" (dict "Values" $values "Capabilities" .Capabilities) | fromYaml -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "waypost.metadata" (list . "-agent") | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "waypost.agentSelector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "waypost.agentSelector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- include "waypost.serverAnnotations" . | nindent 8 }}
    spec:
      {{- toYaml $pod | nindent 6 }}
      {{- if and $agent.hostPath $pod.securityContext.runAsUser }}
      # The kubelet makes a host's folder for root, whatever fsGroup says.
      initContainers:
        - name: own-data
          {{- $container := include "waypost.containerDefaults" . | fromYaml }}
          {{- $_ := set $container.securityContext "runAsUser" 0 }}
          {{- $_ := set $container.securityContext "runAsNonRoot" false }}
          {{- $_ := set $container.securityContext.capabilities "add" (list "CHOWN") }}
          {{- toYaml $container | nindent 10 }}
          command: [chown, {{ int $pod.securityContext.runAsUser | quote }}, /var/lib/waypost]
          volumeMounts:
            - {name: data, mountPath: /var/lib/waypost}
      {{- end }}
      containers:
        - name: waypost
          {{- include "waypost.containerDefaults" . | nindent 10 }}
          args:
            - agent
            {{- range $agent.prefixes }}
            - {{ printf "--prefix=%s" . | quote }}
            {{- end }}
          env:
            - name: WAYPOST_NODE
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - name: WAYPOST_NODE_ADDRESS
              valueFrom:
                fieldRef: {fieldPath: status.hostIP}
            {{- range $variable, $value := mergeOverwrite $env ($agent.env | default dict) }}
            - name: {{ $variable }}
              value: {{ quote $value }}
            {{- end }}
          ports:
            - {name: client, containerPort: 7400}
            - {name: consul, containerPort: 8500{{ if $agent.hostPort }}, hostPort: 8500{{ end }}}
            {{- if .Values.dns.enabled }}
            - {name: dns, containerPort: 8600, protocol: UDP}
            - {name: dns-tcp, containerPort: 8600}
            {{- end }}
          {{- /* No other agent could take its traffic, so it stops without a delay. */}}
          {{- omit (include "waypost.probesAndStop" . | fromYaml) "lifecycle" | toYaml | nindent 10 }}
          resources:
            {{- toYaml $agent.resources | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/waypost}
            - {name: auth, mountPath: /etc/waypost/auth, readOnly: true}
            {{- if $agent.servicesConfigMap }}
            - {name: services, mountPath: /etc/waypost/services, readOnly: true}
            {{- end }}
            {{- if .Values.tls.existingSecret }}
            - {name: tls, mountPath: /etc/waypost/tls, readOnly: true}
            {{- end }}
      volumes:
        - name: data
          {{- with $agent.hostPath }}
          hostPath:
            path: {{ printf "%s/%s/%s" . $.Release.Namespace (include "waypost.name" $) | quote }}
            type: DirectoryOrCreate
          {{- else }}
          emptyDir: {}
          {{- end }}
        - name: auth
          secret:
            secretName: {{ quote $secret }}
            items: [{key: token, path: token}]
        {{- with $agent.servicesConfigMap }}
        - name: services
          configMap:
            name: {{ quote . }}
        {{- end }}
        {{- with .Values.tls.existingSecret }}
        - name: tls
          secret:
            secretName: {{ quote . }}
        {{- end }}
---
# Each pod reaches the agent of its own node, also while the group is down and so no agent is ready.
apiVersion: v1
kind: Service
metadata:
  {{- include "waypost.metadata" (list . "-agent") | nindent 2 }}
    app.kubernetes.io/component: agent
spec:
  internalTrafficPolicy: Local
  publishNotReadyAddresses: true
  selector:
    {{- include "waypost.agentSelector" . | nindent 4 }}
  ports:
    - {name: client, port: 7400, targetPort: client}
    - {name: consul, port: 8500, targetPort: consul}
    {{- if .Values.dns.enabled }}
    - {name: dns, port: 53, targetPort: dns, protocol: UDP}
    - {name: dns-tcp, port: 53, targetPort: dns-tcp}
    {{- end }}
{{- end }}
