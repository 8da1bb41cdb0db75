#!/usr/bin/env bash
# Runs every kernel test in guests on the distribution's kernel, on 6.12 and on Debian's newest, or
# on the kernels named, and then the unit, an ordinary day and the package under a real systemd.
set -euo pipefail
guest=$(dirname "$0")/guest-test.sh

[ $# -gt 0 ] || set -- default 6.12 sid
for kernel; do
    if [ "$kernel" = sid ]; then
        "$guest" --preempt lazy sid
        "$guest" --preempt full sid
        "$guest" --no-bpf-lsm --preempt full sid tests/response/test_refusal.py tests/kernel/monitor
    else
        "$guest" "$kernel"
    fi
done
"$guest" --no-bpf-lsm "$1" tests/response/test_refusal.py
# Each of these changes its guest for good.
"$guest" --systemd "$1" tests/system/test_systemd.py
"$guest" --systemd "$1" tests/system/test_ordinary_day.py
"$(dirname "$0")/build-deb.sh"
"$guest" --systemd "$1" tests/system/test_package_unit.py
