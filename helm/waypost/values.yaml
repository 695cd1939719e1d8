# How many members: 1, 3, 5 or 7. 0 stops them all and keeps their data.
# Change it with `helm upgrade`, which removes members from the group before their pods go.
replicas: 3

image:
  # Required: where you pushed the image that the Dockerfile builds.
  repository: ""
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

auth:
  # A Secret with the keys root-token and cluster-secret. If this is empty the chart generates one, once.
  existingSecret: ""

tls:
  # A Secret with the keys tls.crt, tls.key and ca.crt. It turns TLS on for clients and peers.
  existingSecret: ""

# Flags of `waypost serve`, as variables with string values: {WAYPOST_LOG_FORMAT: json}.
env: {}

# Listen on IPv6 as well as IPv4. Set it if the pods have IPv6 addresses.
ipv6: false

# Each member's volume. Kubernetes lets neither value change after the install.
storage:
  size: 8Gi
  # Empty means the cluster's default.
  className: ""

service:
  type: ClusterIP
  annotations: {}

# The memory limit sets the quota, unless `env` does: 2Gi gives 256 MiB, and 5Gi or more gives 1 GiB.
# docs/operations.md has the formula, under "Memory".
resources:
  requests:
    cpu: 100m
    memory: 256Mi
  limits:
    memory: 2Gi

# Whether members must run on different nodes: preferred or required.
spread: preferred

# How long a pod serves on after it is told to stop, so that Services drop it first.
stopDelaySeconds: 3

# These two are for the pods that keep running: members, relays, and the one that makes the relays' token.
podAnnotations: {}
podLabels: {}

# The same for the pods of jobs and of `helm test`. They already ask Istio and Linkerd for a sidecar that ends with them.
jobs:
  podAnnotations: {}
  podLabels: {}

# These are for the pods of jobs too.
nodeSelector: {}
tolerations: []
priorityClassName: ""
# On OpenShift, which assigns its own ids, any id that is 10001 is left out.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault

# Relays serve reads and watches from a copy, to keep them off the members, and forward the rest.
relay:
  enabled: false
  replicas: 2
  # What they hold. Empty means everything.
  prefixes: []
  # A Secret whose key "token" can read all that they hold. If this is empty the chart makes a read-only token.
  existingSecret: ""
  # Flags of `waypost relay`, as variables with string values: {WAYPOST_MAX_REQUESTS: "100000"}.
  env: {}
  service:
    type: ClusterIP
    annotations: {}
  # A relay has all that it holds in memory.
  resources:
    requests:
      cpu: 100m
      memory: 128Mi
  # Whether relays must run on different nodes: preferred or required.
  spread: preferred

# DNS for services and clusters, on port 53 of the Service NAME-dns. It asks for no token.
dns:
  enabled: false
  # A fixed address, for a resolver that forwards to it. Empty means any.
  clusterIP: ""
  # The same for NAME-dns-local, which answers with no quorum too, and is the resolver's second choice.
  localClusterIP: ""

# Consul's API, on port 8500 of the members' and the relays' Services. It takes the same tokens.
consul:
  enabled: false
  # These two hold for the agents too.
  datacenter: dc1
  # A prefix under which Consul's keys are kept apart from other sections.
  keyRoot: ""

# `waypost agent` on every node. A pod reaches its own node's at port 8500 of the Service NAME-agent, and with
# dns.enabled at port 53 too.
agent:
  enabled: false
  # A Secret whose key "token" can read all that they hold, and write services and drains. It is required.
  existingSecret: ""
  # What they hold. Empty means everything.
  prefixes: []
  # A ConfigMap of Consul's service files, which every node registers.
  servicesConfigMap: ""
  # Also opens port 8500 of each node, for programs that are set to their node's address.
  hostPort: false
  # The folder on each node in which registrations outlast the agent's pod. If it is empty they go with the pod.
  hostPath: /var/lib/waypost-agent
  # Flags of `waypost agent`, as variables with string values: {WAYPOST_TTL: 30s}.
  env: {}
  # The agents run on every node that these allow, whatever is set for the members.
  nodeSelector: {}
  tolerations: []
  # An agent has all that it holds in memory.
  resources:
    requests:
      cpu: 50m
      memory: 64Mi

backup:
  enabled: false
  # The PersistentVolumeClaim to write to. It is yours, so that backups outlive the release.
  existingClaim: ""
  schedule: "17 * * * *"
  # How many files to keep.
  keep: 48

# Both of these need the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 30s
  # A Secret whose key "token" can read everything. The alerts for empty services and missing masters need it.
  tokenSecret: ""
  labels: {}
alerts:
  enabled: false
  labels: {}

# A Grafana dashboard, in a ConfigMap with the label that Grafana's sidecar looks for.
grafana:
  enabled: false
  labels:
    grafana_dashboard: "1"

networkPolicy:
  enabled: false
  # Who may reach the client, Consul and DNS ports, as NetworkPolicy peers, besides the release's own pods.
  # Include Prometheus and the ingress controller. The default is every pod of this namespace.
  clients:
    - podSelector: {}

ingress:
  enabled: false
  host: ""
  className: ""
  annotations: {}
  # The Secret with the certificate that the ingress controller serves.
  tlsSecret: ""

clusterDomain: cluster.local

# The name of the objects. Empty means the release's, with "-waypost" unless it has that word.
fullnameOverride: ""
