#!/usr/bin/env bash
# Trains a small program, makes it misbehave, and shows the alert. The daemon watches only this
# script's children, and keeps its files in a temporary folder.
# shellcheck source=scripts/common.sh
. "$(dirname "$0")/common.sh"

step() {
    printf '\n== %s\n' "$*"
}

# Polls for a line of ebph.log, for half a minute at most.
await() {
    for _ in {1..300}; do
        grep -q "$1" "$log" && return
        sleep 0.1
    done
    fail "ebph.log never said: $1"
}

require_root
if [ "${1:-}" != --isolated ]; then
    install_packages "${runtime_packages[@]}"
    use_checkout ""
    exec unshare --mount "$0" --isolated
fi

EBPH_ROOT=$(mktemp -d)
export EBPH_ROOT
trap 'ebphd stop && rm -rf "$EBPH_ROOT"' EXIT
hello=$EBPH_ROOT/hello
log=$EBPH_ROOT/var/log/ebpH/ebph.log
gcc -Wall -Wextra -Werror -o "$hello" "$repository/scripts/hello.c"
mkdir -p "$EBPH_ROOT/etc/ebpH"
cat >"$EBPH_ROOT/etc/ebpH/ebph.yaml" <<EOF
profiles: {normal_wait: 2s}
programs: [{exe: "$hello", mode: report}, {exe: "*", mode: ignore}]
EOF

step "Starting ebphd, with normal_wait cut from 7 days to 2 seconds"
ebphd start --follow $$

step "Running hello 100 times: its profile learns, then freezes"
for _ in {1..100}; do "$hello" >/dev/null; done
ebph-ps -p

step "Waiting for the profile to turn normal"
await "(hello .*) is now normal"
ebph-ps -p

step "Making hello write once more than usual"
"$hello" again
await "Anomalies in PID"

step "The alert, from ebph.log"
grep "Anomalies in PID" "$log"
echo
ebph-ps -p
echo
