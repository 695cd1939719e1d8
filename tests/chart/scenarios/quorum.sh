# shellcheck shell=bash
# Two of three members are gone: for a while, and then for good.
source scenario.sh

survives() {
  prints False readiness && prints 0 restarts &&
    prints 200 http waypost-local '/v1/sections/test/seed?consistency=local'
}

install
eventually has_members 3
seed
start_client

claim "the survivor is live, not ready, and serves local reads"
kubectl scale statefulset waypost --replicas=1
eventually survives
throughout 45 survives # longer than a failing liveness probe takes to kill
prints 503 http waypost-local /v1/sections/test/seed
prints sown client waypost get test/seed --text --local --endpoints http://waypost:7400,http://waypost-local:7400

claim "the group carries on when they return"
kubectl scale statefulset waypost --replicas=3
intact 3
refused "quorum" on 0 recover

claim "two empty members found no group of their own"
lose_volumes 0 1
eventually prints "true true true" pods '.status.containerStatuses[0].started'
eventually prints "False False False" readiness
throughout 6 prints "False False False" readiness
prints 503 http waypost-0.waypost-peers '/v1/sections/test/seed?consistency=local' # and never a false 404
on 2 backup - --local >"$WORK/survivor.backup"
test -s "$WORK/survivor.backup"

claim "they join the survivor once it is recovered"
on 2 recover
eventually has_members 3
old_epoch=$EPOCH
EPOCH=$(epoch 2)
[[ $EPOCH != "$old_epoch" ]] || fail "the epoch did not change"
intact 3
client waypost put test/after '"recovered"'
