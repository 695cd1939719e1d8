# shellcheck shell=bash
# TLS from a Secret, and changing its CA under a running group.
source scenario.sh

# set_tls CERTIFICATE KEY CA…: fills the Secret from the files in $WORK.
set_tls() {
  (cd "$WORK" && cat "${@:3}") >"$WORK/bundle"
  kubectl create secret generic tls --dry-run=client -o yaml \
    --from-file "tls.crt=$WORK/$1" --from-file "tls.key=$WORK/$2" --from-file "ca.crt=$WORK/bundle" | kubectl apply -f -
}

# Does the same, and waits until every member has the files.
rotate() {
  set_tls "$@"
  refresh_secrets
  eventually all_hold tls/tls.crt "$(<"$WORK/$1")"
  eventually all_hold tls/tls.key "$(<"$WORK/$2")"
  eventually all_hold tls/ca.crt "$(<"$WORK/bundle")"
  throughout 3 has_members 3 # they read them within two seconds
}

# read_trusting CA ORDINAL: reads the seed from that member, trusting that CA alone.
read_trusting() {
  kubectl exec -i "waypost-$2" -- waypost get test/seed --no-discovery --request-timeout 2s --tls-ca /dev/stdin <"$WORK/$1"
}

helm install certificates fixtures/certificates
for file in {old,new}.{ca,crt,key}; do secret certificates "$file" >"$WORK/$file"; done
set_tls old.crt old.key old.ca

install
eventually has_members 3
seed

claim "TLS is turned on by stopping the group, and not under a running one"
refused "upgrade to replicas=0 first" upgrade --set tls.existingSecret=tls
upgrade --set replicas=0
eventually prints "" readiness
upgrade --set replicas=3,tls.existingSecret=tls
SCHEME=https
intact 3
helm_test
on 0 get test/seed --endpoints https://waypost:7400 --no-discovery
read_trusting old.ca 0
refused "certificate" read_trusting new.ca 0

claim "a certificate with the wrong key is reported, and the last good one kept"
rotate new.crt old.key old.ca
for ordinal in 0 1 2; do
  eventually prints 1 metric $ordinal reload_failed
  read_trusting old.ca $ordinal
done

claim "the CA and the certificate change with no restart"
rotate old.crt old.key old.ca new.ca
rotate new.crt new.key old.ca new.ca
rotate new.crt new.key new.ca
for ordinal in 0 1 2; do
  eventually read_trusting new.ca $ordinal
  eventually prints 0 metric $ordinal reload_failed
done
prints "0 0 0" restarts

claim "members make new connections under the new CA"
delete_pods 1
intact 3
