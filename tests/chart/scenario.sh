# shellcheck shell=bash
# What every scenario starts with: a namespace, and a report of it if the scenario fails.
set -Eeuo pipefail
shopt -s inherit_errexit

source checks.sh
source release.sh

NAMESPACE=waypost-$SCENARIO-$RUN_ID

kubectl() { timeout --foreground --verbose $((PATIENCE + 30)) kubectl --namespace "$NAMESPACE" "$@"; }
helm() { command helm --namespace "$NAMESPACE" "$@"; }

report() {
  local pod
  kubectl get pods,pvc,jobs -o wide
  kubectl get events --field-selector type=Warning | tail -n 15
  for pod in $(kubectl get pods -o name); do
    echo "---- $pod"
    kubectl logs "$pod" --previous --tail=10 2>/dev/null
    kubectl logs "$pod" --tail=25
  done
}

finish() {
  local status=$?
  set +e
  trap - ERR
  if ((status == 0)); then
    touch "$WORK/passed"
    claim passed
  else
    claim FAILED
    report
  fi
  kubectl delete namespace "$NAMESPACE" --wait=false
}

trap 'echo "failed at ${BASH_SOURCE[0]}:$LINENO" >&2' ERR
trap 'exit 143' TERM
trap finish EXIT

mkdir "$WORK"
kubectl create namespace "$NAMESPACE"
kubectl label namespace "$NAMESPACE" "waypost-test=$RUN_ID" pod-security.kubernetes.io/enforce=restricted
eventually kubectl get serviceaccount default
