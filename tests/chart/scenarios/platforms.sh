# shellcheck shell=bash
# What the chart renders for surroundings that the test's cluster lacks: an ingress controller, a mesh, OpenShift and IPv6.
source scenario.sh

# matches PATTERN HELM_ARGUMENT…: prints the distinct matches in what renders with relays and backups, on one line.
matches() {
  render --set relay.enabled=true,backup.enabled=true,backup.existingClaim=backups "${@:2}" |
    { grep -Po -- "$1" || true; } | LC_ALL=C sort -u | paste -sd ' '
}

# each_job_has PATTERN HELM_ARGUMENT…: every pod that must run to its end has a line that matches.
each_job_has() {
  local all
  all=$(render --set backup.enabled=true,backup.existingClaim=backups "${@:2}") || return
  prints "$(grep -c 'restartPolicy: Never' <<<"$all")" grep -c -- "$1" <<<"$all"
}

claim "the Ingress has no path that leads to /metrics"
prints "/docs /healthz /openapi.json /readyz /ui /v1" \
  matches '- path: \K.*' --set ingress.enabled=true,ingress.host=waypost.example.com --show-only templates/ingress.yaml

claim "jobs ask a mesh for a sidecar that ends with them, or take labels and annotations that leave it out"
each_job_has 'sidecar.istio.io/nativeSidecar: "true"'
each_job_has 'config.beta.linkerd.io/proxy-enable-native-sidecar: "true"'
each_job_has 'sidecar.istio.io/inject: "false"' --set-string 'jobs.podLabels.sidecar\.istio\.io/inject=false'
each_job_has 'linkerd.io/inject: disabled' --set 'jobs.podAnnotations.linkerd\.io/inject=disabled'

claim "OpenShift is left to assign the ids, unless the values choose one"
ids='(runAsUser|runAsGroup|fsGroup): \d+'
prints "fsGroup: 10001 runAsGroup: 10001 runAsUser: 10001" matches "$ids"
prints "" matches "$ids" --api-versions security.openshift.io/v1
prints "fsGroup: 5555" matches "$ids" --api-versions security.openshift.io/v1 --set podSecurityContext.fsGroup=5555

claim "no server is restarted for a stalled disk, and a member has the memory limit that sets its quota"
prints "/livez /readyz" matches 'httpGet: \{path: \K[^,]*'
mentions '^ +memory: 2Gi$' render --show-only templates/statefulset.yaml

claim "one value moves every listener to IPv6"
prints "[::]:7400 [::]:7401 [::]:7453" matches '(0\.0\.0\.0|\[::\]):\d+' --set ipv6=true,dns.enabled=true
