#!/usr/bin/env bash
# Runs every kernel test in guests on the distribution's kernel and on 6.12, or on the kernels
# named, and then the unit under a real systemd.
set -euo pipefail
guest=$(dirname "$0")/guest-test.sh

[ $# -gt 0 ] || set -- default 6.12
for kernel; do
    "$guest" "$kernel"
done
"$guest" --systemd "$1"
