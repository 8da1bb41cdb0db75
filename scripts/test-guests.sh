#!/usr/bin/env bash
# Runs every kernel test in guests on the distribution's kernel and on 6.12, or on the kernels
# named, and then the unit and an ordinary day under a real systemd.
set -euo pipefail
guest=$(dirname "$0")/guest-test.sh

[ $# -gt 0 ] || set -- default 6.12
for kernel; do
    "$guest" "$kernel"
done
"$guest" --no-bpf-lsm "$1" tests/response/test_refusal.py
# Each of these changes its guest for good.
"$guest" --systemd "$1" tests/system/test_systemd.py
"$guest" --systemd "$1" tests/system/test_ordinary_day.py
