# shellcheck shell=bash
# The example of a sidecar, found through the chart's DNS.
source scenario.sh

endpoints() { client bash /client/resolve.sh waypost-dns; }

install --set dns.enabled=true
eventually has_members 3
start_client

claim "each pod registers, and is found by DNS"
kubectl create secret generic web-waypost --from-literal "token=$(on 0 token create web --write services/web)"
sed "s|image: .*|image: $IMAGE|" ../../examples/kubernetes/sidecar.yaml | kubectl create -f -
eventually prints 2 endpoints

claim "a pod that goes deregisters"
kubectl scale deployment/web --replicas 1
eventually prints 1 endpoints
