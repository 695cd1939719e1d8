# shellcheck shell=bash
# Checks that the pods are the voters of one group, and that each member wants a token.
set -euo pipefail
fail() { echo "$*" >&2; exit 1; }

waypost status
voters=$(waypost members --json | grep -o '"voter": *true' | wc -l)
((voters == REPLICAS)) || fail "the group has $voters voters, but replicas is $REPLICAS"

section=helm-test/$RANDOM$RANDOM
waypost put "$section" '"written"'
trap 'waypost delete "$section"' EXIT
for url in ${WAYPOST_ENDPOINTS//,/ }; do
  read_there=(waypost --endpoints "$url" --no-discovery get "$section" --text)
  [[ $("${read_there[@]}") == written ]] || fail "$url does not have the write"
  if env -u WAYPOST_TOKEN_FILE "${read_there[@]}" &>/dev/null; then fail "$url answers without a token"; fi
  echo "$url has the write, and wants a token"
done
