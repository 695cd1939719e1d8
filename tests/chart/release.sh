# shellcheck shell=bash
# Drives and inspects the release "waypost" in the scenario's namespace.

CHART=../../helm/waypost
MEMBERS=app.kubernetes.io/component=member
RELAYS=app.kubernetes.io/component=relay
SCHEME=http
IMAGE_VALUES=(--set "image.repository=${IMAGE%:*}" --set-string "image.tag=${IMAGE##*:}")

render() { helm template waypost $CHART "${IMAGE_VALUES[@]}" "$@"; }

install() { helm install waypost $CHART --timeout "${PATIENCE}s" "${IMAGE_VALUES[@]}" "$@"; }

upgrade() { helm upgrade waypost $CHART --reuse-values --timeout "${PATIENCE}s" "$@"; }

helm_test() { helm test waypost --logs --timeout "${PATIENCE}s"; }

# on ORDINAL ARGUMENT…: runs a client command in a member's pod, as root.
on() { kubectl exec "waypost-$1" -- waypost "${@:2}"; }

# Prints a field of every member's pod, with spaces between.
pods() { kubectl get pods --selector $MEMBERS -o "jsonpath={.items[*]$1}"; }
readiness() { pods '.status.conditions[?(@.type=="Ready")].status'; }
restarts() { pods '.status.containerStatuses[0].restartCount'; }

# The same for the relays' pods.
relays() { kubectl get pods --selector $RELAYS -o "jsonpath={.items[*]$1}"; }
relay_readiness() { relays '.status.conditions[?(@.type=="Ready")].status'; }

secret() { kubectl get secret "$1" -o "go-template={{index .data \"$2\" | base64decode}}"; }

metric() {
  kubectl get --raw "/api/v1/namespaces/$NAMESPACE/pods/$SCHEME:waypost-$1:7400/proxy/metrics" |
    awk -v name="waypost_$2" '$1 == name { print $2 + 0 }'
}

epoch() { on "$1" status --json | grep -Po '"cursor":"\K[0-9a-f]{12}'; }

# Whether there are just N pods, all ready, and each knows of N voters.
has_members() {
  local ordinal
  mentions "^True( True){$(($1 - 1))}$" readiness || return
  for ((ordinal = 0; ordinal < $1; ordinal++)); do prints "$1" metric $ordinal voters || return; done
}

# Writes the section that `intact` looks for, and notes the epoch.
seed() {
  on 0 put test/seed '"sown"'
  EPOCH=$(epoch 0)
}

# Waits for N members, and checks that each holds the seed in the epoch that was noted.
intact() {
  local ordinal
  eventually has_members "$1"
  for ((ordinal = 0; ordinal < $1; ordinal++)); do
    prints sown on $ordinal get test/seed --text --local --no-discovery
    eventually prints "$EPOCH" epoch $ordinal # the status fails during an election
  done
}

# are_gone UID…: whether no member's pod has any of them.
are_gone() {
  local uid present
  present=$(pods .metadata.uid) || return
  for uid; do
    [[ $present != *"$uid"* ]] || { echo "the pod $uid is still there" >&2; return 1; }
  done
}

# delete_pods ORDINAL…: deletes those members' pods, and waits until they are gone.
# kubectl's own wait can mistake a replacement for the old pod, and then never ends (kubernetes/kubernetes#135562).
delete_pods() {
  local lines uids
  lines=$(kubectl get pod "${@/#/waypost-}" --no-headers -o custom-columns=:.metadata.uid)
  mapfile -t uids <<<"$lines"
  kubectl delete pod "${@/#/waypost-}" --wait=false
  eventually are_gone "${uids[@]}"
}

lose_volumes() {
  kubectl delete pvc "${@/#/data-waypost-}" --wait=false
  delete_pods "$@"
}

# A change to a pod makes the kubelet update its Secrets at once, and not within a minute or two.
refresh_secrets() { kubectl annotate pods --selector app.kubernetes.io/instance=waypost --overwrite "waypost/refreshed=$RANDOM"; }

# all_hold FILE TEXT: whether each of three members sees that text in /etc/waypost/FILE.
all_hold() {
  local ordinal
  for ordinal in 0 1 2; do prints "$2" kubectl exec waypost-$ordinal -- cat "/etc/waypost/$1" || return; done
}

# start_pod NAME MANIFEST
start_pod() {
  sed "s|IMAGE|$IMAGE|" "$2" | kubectl create -f -
  kubectl wait "pod/$1" --for=condition=Ready --timeout "${PATIENCE}s"
}

# Starts the pod "client", with a token for the prefix "test" and the client Service as its endpoint.
start_client() {
  local token
  token=$(on 0 token create client --write test)
  kubectl create secret generic client --from-literal "token=$token"
  kubectl create configmap client --from-file fixtures/client
  start_pod client fixtures/client.yaml
}

client() { kubectl exec client -- "$@"; }

# http HOST PATH [TOKEN]: prints the status of one GET from the client's pod.
http() { client bash /client/get.sh "$@"; }
