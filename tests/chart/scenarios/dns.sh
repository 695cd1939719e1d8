# shellcheck shell=bash
# A start with no host names, and with a Secret of the user's own.
source scenario.sh

claim "pods wait for a supplied Secret"
install --set auth.existingSecret=own
refused "not found" kubectl get secret waypost-auth
kubectl delete service waypost-peers
kubectl create secret generic own \
  --from-literal root-token=a-root-token-that-the-user-chose --from-literal cluster-secret=a-cluster-secret-that-the-user-chose

claim "members wait a minute for names that do not resolve"
eventually prints "true true true" pods '.status.containerStatuses[0].started'
refused "exit code 2" kubectl exec waypost-0 -- getent hosts waypost-1.waypost-peers
throughout 60 prints "False False False" readiness

claim "the group forms once they do, with no restart"
upgrade
eventually has_members 3
prints "0 0 0" restarts
kubectl exec waypost-0 -- env -u WAYPOST_TOKEN_FILE WAYPOST_TOKEN=a-root-token-that-the-user-chose waypost token list
