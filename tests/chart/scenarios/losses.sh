# shellcheck shell=bash
# Pods and volumes go, and the group carries on unaided.
source scenario.sh

install
eventually has_members 3
seed
start_client

for ordinal in 0 1 2; do
  claim "pod $ordinal comes back"
  delete_pods $ordinal
  client waypost put test/after "$ordinal"
  intact 3
done

claim "all come back on new addresses, and a watcher finds them"
client bash -c 'waypost watch test/after >watched 2>&1 </dev/null &'
eventually client grep -q snapshot watched
before=$(pods .status.podIP)
delete_pods 0 1 2
intact 3
[[ $(pods .status.podIP) != "$before" ]] || fail "the pods kept their addresses, so this shows nothing"
client waypost put test/after '"moved"'
eventually client grep -q moved watched

for ordinal in 0 1 2; do
  claim "member $ordinal loses its volume, and joins the same group"
  before=$(kubectl get pvc data-waypost-$ordinal -o 'jsonpath={.metadata.uid}')
  lose_volumes $ordinal
  intact 3
  [[ $(kubectl get pvc data-waypost-$ordinal -o 'jsonpath={.metadata.uid}') != "$before" ]] || fail "it kept its volume"
done
helm_test
