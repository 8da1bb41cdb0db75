#!/usr/bin/env bash
# Installs what is missing, then runs the linters, the tests on this kernel, and those that need a
# guest in one. With arguments, only passes them to pytest on this kernel.
# shellcheck source=scripts/common.sh
. "$(dirname "$0")/common.sh"

require_root
install_packages "${runtime_packages[@]}" "${test_packages[@]}"
use_checkout '[dev]'
fetch_peer fail2ban
fetch_peer fail2ban sid
fetch_peer sshguard
fetch_peer nats-server
fetch_peer nats-server trixie
fetch_suricata
fetch_ecs
cd "$repository" || exit
[ $# = 0 ] || exec pytest "$@"

ruff format --check --quiet .
ruff check --quiet .
mypy
lint-imports --no-cache --no-logo
shellcheck scripts/*.sh .ci/run packaging/deb/{pre,post}*
log=$(mktemp)
trap 'rm -f "$log"' EXIT

# Runs two commands at once, and fails if either does.
both() {
    local status=0
    "$2" >"$log" 2>&1 &
    "$1" || status=$?
    wait $! || status=$?
    cat "$log"
    return "$status"
}

most_tests() { pytest -m 'not beside'; }
other_tests() { pytest -m beside -p no:cacheprovider; }

on_oldest_kernel() {
    scripts/guest-test.sh default tests/system/test_whole_host.py tests/footprints/test_access.py \
        tests/response/test_feature.py::test_{the_daemon_resumes_and_max_hold_ends_the_delays,debians_kernels_refuse_through_the_lsm,a_refused_exec_stays_refused_until_a_command} \
        tests/response/test_refusal.py::test_{every_kind_of_misuse_fails_and_the_service_goes_on,a_new_program_never_runs_until_it_is_accepted,accept_covers_the_link_that_led_to_a_script} \
        'tests/floods/test_detection.py::test_a_client_that_tries_again_and_completes_its_handshake_gets_in[6]' \
        'tests/signatures/test_chain.py::test_random_rules_and_packets_agree_with_the_reference[40-True-binary]' \
        tests/signatures/test_feature.py::test_every_stage_at_once_is_verified_and_drops tests/fleet/test_stage.py \
        'tests/signatures/test_inline.py::test_a_modules_drop_falls_on_the_packet[native]' \
        'tests/firewall/test_router.py::test_rules_tell_forwarded_from_local_and_new_from_established[6]' \
        tests/timing/test_bpfbench.py::test_the_whole_host_is_counted \
        tests/firewall/test_interfaces.py::test_{a_vlan_device_and_the_one_under_it_are_filtered,a_trunk_that_strips_tags_or_merges_packets_is_warned_of}
}

# One CPU, since QEMU before 8.1 can crash a guest that patches its code while another CPU runs it.
on_newest_kernel() {
    EBPH_GUEST_CPUS=1 scripts/guest-test.sh --preempt full sid tests/kernel/monitor/test_preemption.py \
        tests/profiles/test_applets.py::test_a_{new_applet_is_a_new_executable,program_is_judged_alike_through_the_loader_and_ldd_runs_nothing} \
        tests/timing/test_bpfbench.py::test_counts_are_exact_over_threads_children_and_cores
}

both most_tests other_tests
# Not beside those: an emulated guest on crowded cores misses its deadlines.
if [ "$(uname -m)" = x86_64 ]; then
    install_packages "${guest_packages[@]}" debian-archive-keyring
    both on_oldest_kernel on_newest_kernel
fi
