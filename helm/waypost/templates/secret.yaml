{{- if not (or .Values.auth.existingSecret (lookup "v1" "Secret" .Release.Namespace (include "waypost.authSecret" .))) -}}
# A hook is no part of the release. So no upgrade or rollback undoes a rotation, and the Secret
# outlives an uninstall, as the volumes do.
apiVersion: v1
kind: Secret
metadata:
  {{- include "waypost.metadata" (list . "-auth") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "-1"
data:
  root-token: {{ randAlphaNum 43 | b64enc }}
  cluster-secret: {{ randAlphaNum 43 | b64enc }}
{{- end }}
