# shellcheck shell=bash
# Install, upgrade under load, and rotate the generated secrets.
source scenario.sh

# set_secret KEY TEXT: changes the generated Secret, and waits until every member has the file.
set_secret() {
  kubectl patch secret waypost-auth --patch "{\"stringData\": {\"$1\": \"$2\"}}"
  refresh_secrets
  eventually all_hold "auth/$1" "$(printf %b "$2")"
  throughout 3 has_members 3 # they read it within two seconds
}

claim "an install gives three members that want a token"
install
eventually has_members 3
helm_test
seed
start_client
prints 401 http waypost /v1/sections/test/seed ""
prints 200 http waypost /v1/sections/test/seed
prints 403 http waypost /v1/sections/other
prints 1 kubectl get poddisruptionbudget waypost -o 'jsonpath={.status.disruptionsAllowed}'
refused "read-only file system" kubectl exec waypost-0 -- touch /tmp/file

claim "a rolling upgrade fails no call and leaves no gap in a watch"
root_token=$(secret waypost-auth root-token)
cluster_secret=$(secret waypost-auth cluster-secret)
before=$(pods .metadata.uid)
client bash /client/traffic.sh &
traffic=$!
eventually client waypost get test/counter
upgrade --set env.WAYPOST_QUOTA=2GiB
kubectl rollout status statefulset/waypost --timeout "${PATIENCE}s"
client touch stop
wait $traffic
for uid in $(pods .metadata.uid); do [[ $before != *$uid* ]] || fail "a pod was not replaced"; done
intact 3

claim "the upgrade kept the secrets"
prints "$root_token" secret waypost-auth root-token
prints "$cluster_secret" secret waypost-auth cluster-secret

claim "both secrets rotate with no restart"
for key in root-token cluster-secret; do
  old=$(secret waypost-auth $key)
  new=the-next-$key-of-this-group-0123456789
  set_secret $key "$old\n$new"
  set_secret $key "$new\n$old"
  set_secret $key "$new"
done
for ordinal in 0 1 2; do
  eventually prints 401 http waypost-$ordinal.waypost-peers /v1/status "$root_token"
done
prints "0 0 0" restarts

claim "an upgrade to an image that cannot start stops at the first pod"
upgrade --set image.repository=ABSENT
eventually prints InvalidImageName pods '.status.containerStatuses[0].state.waiting.reason'
prints "True True False" readiness
client waypost put test/after '"written"'

claim "a rollback undoes it, and keeps the rotated secrets"
helm rollback waypost 1 --timeout "${PATIENCE}s"
kubectl rollout status statefulset/waypost --timeout "${PATIENCE}s"
prints "$new" secret waypost-auth cluster-secret
intact 3
