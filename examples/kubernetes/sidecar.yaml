# A program that registers through a sidecar. Its token is in the Secret "web-waypost".
# Set both images: Waypost has no public one.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 2
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      # Links to a Service named waypost would be WAYPOST_… variables, as the flags are.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        # Put your own program here. This stand-in is an empty member, which has a /healthz.
        - name: web
          image: waypost:0.2.0
          args: [serve, --listen, "[::]:8080", --insecure, --data-dir, /tmp/data]
          securityContext: &confined
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          # It serves on while the sidecar deregisters it and its clients move.
          lifecycle:
            preStop:
              exec: {command: [sleep, "3"]}
        - name: register
          image: waypost:0.2.0
          command:
            - sh
            - -c
            - |
              # An IPv6 address needs brackets before a port.
              case $POD_IP in *:*) host="[$POD_IP]" ;; *) host=$POD_IP ;; esac
              exec waypost register web --id "$POD" --address "$host:8080" --check-http http://127.0.0.1:8080/healthz
          securityContext: *confined
          env:
            - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: WAYPOST_ENDPOINTS, value: "http://waypost:7400"}
            - {name: WAYPOST_TOKEN, valueFrom: {secretKeyRef: {name: web-waypost, key: token}}}
