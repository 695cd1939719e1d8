# shellcheck shell=bash
# Consul's API on the members, and an agent on each node.
source scenario.sh

# consul HOST METHOD ROUTE [BODY]: prints the answer to one request from a member's pod, as root.
consul() {
  kubectl exec waypost-0 -- curl --silent --show-error --fail-with-body --max-time 15 --request "$2" \
    --header "X-Consul-Token: $(secret waypost-auth root-token)" ${4:+--data "$4"} "http://$1:8500/v1/$3"
}
agent_uid() { kubectl get pods --selector app.kubernetes.io/component=agent -o 'jsonpath={.items[*].metadata.uid}'; }

# The other scenarios show that the rest of the chart needs no privilege. A folder on the node does.
kubectl label namespace "$NAMESPACE" --overwrite pod-security.kubernetes.io/enforce=privileged

claim "the agents need a token"
refused agent.existingSecret render --set agent.enabled=true

claim "the members serve Consul's keys under their root"
kubectl create configmap services --from-literal 'ssh.hcl=service { name = "ssh" }'
install --set replicas=1,consul.enabled=true,consul.keyRoot=kv \
  --set agent.enabled=true,agent.existingSecret=agent,agent.servicesConfigMap=services
eventually has_members 1
eventually prints true consul waypost PUT kv/a hello
prints hello on 0 get kv/a --text

claim "an agent registers the services of its files, and of its API, at its node's address"
kubectl create secret generic agent --from-literal "token=$(on 0 token create agent --read-all --write services --write drains)"
eventually consul waypost-agent PUT agent/service/register '{"Name": "web", "Port": 80}'
eventually prints '{"ssh":[],"web":[]}' consul waypost GET catalog/services
mentions "$(pods .status.hostIP):80" on 0 services web
prints hello consul waypost-agent GET 'kv/a?raw'

claim "a registration outlasts the agent's pod"
old=$(agent_uid)
kubectl rollout restart daemonset/waypost-agent
kubectl rollout status daemonset/waypost-agent --timeout "${PATIENCE}s"
[[ $(agent_uid) != "$old" ]] || fail "the agent's pod was not replaced"
eventually mentions '"web"' consul waypost-agent GET agent/services
