# A program that registers through a sidecar. Its token is in the Secret "web-waypost".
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
          image: waypost:0.1.0
          args: [serve, --listen, "0.0.0.0:8080", --insecure, --data-dir, /tmp/data]
          securityContext: &confined
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          # It serves on while the sidecar deregisters it and its clients move.
          lifecycle:
            preStop:
              exec: {command: [sleep, "3"]}
        - name: register
          image: waypost:0.1.0
          args: [register, web, --id, $(POD), --address, "$(POD_IP):8080", --check-http, "http://127.0.0.1:8080/healthz"]
          securityContext: *confined
          env:
            - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: WAYPOST_ENDPOINTS, value: "http://waypost:7400"}
            - {name: WAYPOST_TOKEN, valueFrom: {secretKeyRef: {name: web-waypost, key: token}}}
