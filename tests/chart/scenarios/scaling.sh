# shellcheck shell=bash
# Changing the number of replicas, both ways.
source scenario.sh

stayers() { kubectl get pods waypost-{0,1,2} -o 'jsonpath={.items[*].metadata.uid} {..restartCount}'; }

install
eventually has_members 3
seed

claim "3, 0, 3 keeps the data"
upgrade --set replicas=0
eventually prints "" readiness
refused "replicas=1 is unsafe: the group is stopped" upgrade --set replicas=1
upgrade --set replicas=3
intact 3

claim "an even or unsafe number is refused"
refused "replicas=4 is even" upgrade --set replicas=4
refused "replicas=1 is unsafe: the members that stay" upgrade --set replicas=1

before=$(stayers)
claim "3 to 5"
upgrade --set replicas=5
intact 5

claim "5 to 3"
upgrade --set replicas=3
intact 3
helm_test

claim "3 to 5 again, on the volumes of the removed members"
kubectl get pvc data-waypost-{3,4}
upgrade --set replicas=5
intact 5

claim "a rollback from 5 to 3 removes members too"
helm rollback waypost --timeout "${PATIENCE}s"
intact 3

claim "scaling restarted none of the first three"
prints "$before" stayers

claim "shrinking is refused while a member that would stay is down"
upgrade --set replicas=5
intact 5
# No image can have this name, and the StatefulSet leaves the pod as it is.
kubectl set image pod/waypost-1 waypost=ABSENT
eventually prints "True False True True True" readiness
refused "pre-upgrade hooks failed" upgrade --set replicas=3
mentions "waypost-1" kubectl logs job/waypost-pre-resize
prints 5 metric 0 voters
prints 5 kubectl get statefulset waypost -o 'jsonpath={.spec.replicas}'

claim "a rollback to the stop of a smaller group is refused"
refused "pre-rollback|pre-resize" helm rollback waypost 2 --timeout "${PATIENCE}s"
mentions "stopped a group of 3" kubectl logs job/waypost-pre-resize
