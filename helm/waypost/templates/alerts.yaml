{{- if and .Values.alerts.enabled (int .Values.replicas) -}}
{{- $name := include "waypost.name" . -}}
{{- $group := printf "%s/%s" .Release.Namespace $name -}}
{{- $members := printf `{namespace="%s",service="%s-peers"}` .Release.Namespace $name -}}
{{- $replicas := int .Values.replicas -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "waypost.metadata" (list . "") | nindent 2 }}
    {{- with .Values.alerts.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  groups:
    - name: waypost
      rules:
        - alert: WaypostNoQuorum
          expr: absent(waypost_ready{{ $members }} == 1)
          for: 1m
          labels: {severity: critical, namespace: {{ quote .Release.Namespace }}, service: {{ $name }}-peers}
          annotations:
            summary: No member of {{ $group }} is ready. Only local reads work.
        - alert: WaypostDigestMismatch
          expr: waypost_digest_mismatch{{ $members }} == 1
          labels: {severity: critical}
          annotations:
            summary: Members of {{ $group }} hold different sections at the same cursor.
        - alert: WaypostStalled
          expr: waypost_stalled{{ $members }} == 1
          for: 1m
          labels: {severity: warning}
          annotations:
            summary: The disk or the apply loop of a member of {{ $group }} has stalled. Its /healthz says which.
        - alert: WaypostMemberDown
          expr: sum by (namespace, service) (waypost_ready{{ $members }}) < {{ $replicas }}
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: Fewer than {{ $replicas }} members of {{ $group }} are ready.
        - alert: WaypostWrongSize
          expr: max by (namespace, service) (waypost_voters{{ $members }}) != {{ $replicas }}
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: The group {{ $group }} does not have {{ $replicas }} voters.
        - alert: WaypostReloadFailed
          expr: waypost_reload_failed{{ $members }} == 1
          for: 2m
          labels: {severity: warning}
          annotations:
            summary: A secret or certificate of {{ $group }} is bad. A member that restarts now will not start.
        - alert: WaypostQuotaNearlyFull
          expr: max by (namespace, service) (waypost_used_bytes{{ $members }} / waypost_quota_bytes{{ $members }}) > 0.85
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: The sections of {{ $group }} take over 85% of the quota.
        - alert: WaypostFrequentElections
          expr: max by (namespace, service) (changes(waypost_term{{ $members }}[15m])) > 5
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: The group {{ $group }} keeps changing its leader. Look for slow disks or starved CPUs.
{{- end }}
