# shellcheck shell=bash
# What the chart renders, and what it refuses to.
source scenario.sh

claim "every optional object renders"
render --values fixtures/everything.yaml >"$WORK/all.yaml"
for kind in CronJob Deployment Ingress NetworkPolicy PodDisruptionBudget PrometheusRule ServiceMonitor; do
  mentions "^kind: $kind$" cat "$WORK/all.yaml"
done
mentions 'grafana_dashboard: "1"' cat "$WORK/all.yaml"
prints "" sed -n '/^kind: Secret$/p' "$WORK/all.yaml"

claim "promtool takes the alert rules, which select this release's own series"
render --values fixtures/everything.yaml --show-only templates/alerts.yaml | sed '1,/^spec:$/d' >"$WORK/rules.yaml"
mentions "SUCCESS: 13 rules found" promtool check rules "$WORK/rules.yaml"
prints "" sed -n '/job="waypost\(-v1\)\?"/p' "$WORK/rules.yaml"
mentions 'job="waypost-peers-v1"' cat "$WORK/rules.yaml"
mentions 'replacement: waypost-peers-v1}' cat "$WORK/all.yaml"

claim "the API server accepts those that need no operator"
render --values fixtures/everything.yaml --set serviceMonitor.enabled=false,alerts.enabled=false,priorityClassName= |
  kubectl create --dry-run=server --validate=strict -f -

claim "the longest release name makes valid names"
helm template "$(printf 'a%.0s' {1..53})" "$CHART" "${IMAGE_VALUES[@]}" \
  --set backup.enabled=true,backup.existingClaim=backups,relay.enabled=true,dns.enabled=true |
  kubectl create --dry-run=server -f -

claim "rendering twice gives the same objects"
prints "$(render --set relay.enabled=true)" render --set relay.enabled=true

claim "wrong values are refused, with the reason"
refused "set image.repository" helm template waypost "$CHART"
refused "replicas=2 is even" render --set replicas=2
refused "replicas=4 is even" render --set replicas=4
refused "replicas=9 is too many" render --set replicas=9
refused "replicas" render --set replicas=-1
refused "replicaCount" render --set replicaCount=5
refused "prefixes" render --set relay.prefixes=shop
refused "needs backup.existingClaim" render --set backup.enabled=true
refused "needs ingress.host" render --set ingress.enabled=true
