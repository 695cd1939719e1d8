# shellcheck shell=bash
# Takes the members from ordinal REPLICAS up out of a group of SIZE, before their pods go.
set -euo pipefail

if ((${SIZE:-0} <= REPLICAS)); then
  echo "the group does not shrink"
  exit
fi
# A removed member may join again before its pod goes, so those that stay must do without it.
if ((2 * REPLICAS <= SIZE)); then
  echo "replicas=$REPLICAS is unsafe: the members that stay must be a majority of the present $SIZE" >&2
  exit 1
fi
mapfile -t staying < <(seq -f "$NAME-%g" 0 $((REPLICAS - 1)))
waypost members keep "${staying[@]}"
