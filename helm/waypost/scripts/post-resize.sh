# shellcheck shell=bash
# Takes out any removed member that joined again before its pod went. The job's deadline ends the waits.
set -euo pipefail

# A pod that is still there could join after this job. Its host name goes when it does.
for ordinal in $(seq "$REPLICAS" 6); do
  while getent hosts "$NAME-$ordinal.$DOMAIN." >/dev/null; do
    echo "waiting for $NAME-$ordinal to go"
    sleep 1
  done
done
mapfile -t staying < <(seq -f "$NAME-%g" 0 $((REPLICAS - 1)))
# Those that stay may be restarting, if the same upgrade changed them.
until waypost members keep "${staying[@]}"; do sleep 2; done
