{{- $env := list (dict "name" "REPLICAS" "value" (toString (int .Values.replicas))) -}}
apiVersion: v1
kind: Pod
metadata:
  {{- include "waypost.metadata" (list . "-test") | nindent 2 }}
    app.kubernetes.io/component: test
  annotations:
    helm.sh/hook: test
spec:
  {{- include "waypost.clientPod" (dict "root" . "script" "test" "env" $env) | nindent 2 }}
