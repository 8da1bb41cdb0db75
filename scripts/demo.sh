#!/usr/bin/env bash
# Trains a small program and a small web server, makes each misbehave, and shows the alerts. The
# daemon watches only this script's children, and keeps its files in a temporary folder. The server
# is in a network of its own.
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

request() {
    exec 3<>/dev/tcp/127.0.0.1/8080
    printf 'GET %s HTTP/1.0\r\n\r\n' "$1" >&3
    tail -n 1 <&3
}

here=$(cd "$(dirname "$0")" && pwd)
require_root
if [ "${1:-}" != --isolated ]; then
    if [ ! -x "$here/hello" ]; then # The package has its own copy of this folder, ready to run.
        install_packages "${runtime_packages[@]}" iproute2
        use_checkout ""
    fi
    exec unshare --mount --net "$0" --isolated
fi

EBPH_ROOT=$(mktemp -d)
export EBPH_ROOT
server=
trap '[ -z "$server" ] || kill "$server"; ebphd stop && rm -rf "$EBPH_ROOT"' EXIT
hello=$EBPH_ROOT/hello
shop=$EBPH_ROOT/shop
log=$EBPH_ROOT/var/log/ebpH/ebph.log
if [ -x "$here/hello" ]; then
    cp "$here/hello" "$hello"
else
    gcc -Wall -Wextra -Werror -o "$hello" "$here/hello.c"
fi
mkdir -p "$EBPH_ROOT/etc/ebpH" "$shop/www" "$shop/.ssh"
cp "$here/shop.py" "$shop"
echo "Welcome to the shop" >"$shop/www/index.html"
echo "A decoy, and no real key" >"$shop/.ssh/id_ed25519"
ip link set lo up
cat >"$EBPH_ROOT/etc/ebpH/ebph.yaml" <<EOF
profiles: {normal_wait: 2s}
footprints: {learning_time: 3s}
programs: [{exe: ["$hello", "$shop/shop.py"], mode: report}, {exe: "*", mode: ignore}]
EOF

step "Starting ebphd, with training cut from days and hours to seconds"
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

step "Starting a web server, and asking for its page until it has learned its footprint"
env --chdir "$shop" ./shop.py &
server=$!
await "New service"
for _ in {1..300}; do
    request /index.html >/dev/null
    grep -q "has learned its footprint" "$log" && break
    sleep 0.1
done
ebph-admin footprint --pid "$server"

step "Asking it for /../.ssh/id_ed25519"
request /../.ssh/id_ed25519
await "WARNING: $shop/shop.py read .*id_ed25519"

step "The alert, from ebph.log"
grep "WARNING: $shop/shop.py read" "$log"

step "The incidents, and the latest one explained"
ebph-admin incidents
echo
ebph-admin explain "$(ebph-admin incidents | awk '/id_ed25519/ { print $1 }')"
echo
