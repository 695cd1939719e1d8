# shellcheck shell=bash
# Assertions and waits. They know nothing of Waypost or Kubernetes.

PATIENCE=120 # seconds that any one wait may take

# Says what the next lines show, on the terminal and in the scenario's log.
claim() {
  printf '%-8s %3d s  %s\n' "$SCENARIO" $SECONDS "$*" >&3
  echo "== $*"
}

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

# prints TEXT COMMAND…: the command succeeds, and prints just that.
prints() {
  local output
  output=$("${@:2}") || return
  [[ $output == "$1" ]] || { echo "wanted '$1', got '$output' from: ${*:2}" >&2; return 1; }
}

# mentions PATTERN COMMAND…: the command succeeds, and some line of its output matches.
mentions() {
  local output
  output=$("${@:2}") || return
  grep -Eq -- "$1" <<<"$output" || { echo "wanted /$1/, got '$output' from: ${*:2}" >&2; return 1; }
}

# refused PATTERN COMMAND…: the command fails, and for that reason.
refused() {
  local output
  if output=$("${@:2}" 2>&1); then
    echo "not refused: ${*:2}" >&2
    return 1
  fi
  grep -Eiq -- "$1" <<<"$output" || { echo "wanted /$1/, got '$output' from: ${*:2}" >&2; return 1; }
}

# Repeats a command until it succeeds.
eventually() {
  local deadline=$((SECONDS + PATIENCE)) output
  until output=$("$@" 2>&1); do
    ((SECONDS < deadline)) || fail "after $PATIENCE s: $*"$'\n'"$output"
    sleep 1
  done
}

# throughout SECONDS COMMAND…: the command keeps succeeding for that long.
throughout() {
  local deadline=$((SECONDS + $1))
  while ((SECONDS < deadline)); do
    "${@:2}" || fail "stopped holding: ${*:2}"
    sleep 3
  done
}
