#!/usr/bin/env bash
# Runs the kernel tests in an emulated guest, where they may cover the whole host.
#
#   guest-test.sh [--systemd] [--no-bpf-lsm] [--preempt MODE] KERNEL [PYTEST ARGUMENT...]
#
# KERNEL is `default`, the distribution's own; a series that it packages, such as 6.12; or a suite
# of Debian, such as sid.
# --preempt boots with that kind of preemption, such as lazy or full.
# --systemd boots systemd as PID 1 and runs the tests of the unit.
# --no-bpf-lsm leaves bpf out of the security modules, as Ubuntu does.
# EBPH_GUEST_KVM=1 uses KVM, which is many times faster. EBPH_GUEST_CPUS defaults to 2.
# shellcheck source=scripts/common.sh
. "$(dirname "$0")/common.sh"

# Prints those of a package's dependencies that match a pattern.
depends_on() {
    apt-cache "${apt_options[@]}" depends "$1" | sed -En "s/.*Depends: ($2)/\\1/p"
}

# Prints the folder that holds the unpacked kernel.
fetch_kernel() {
    local folder=$repository/.guests/$1 meta=linux-image-amd64 apt_options=() image package
    if [ ! -e "$folder/ready" ]; then
        case $1 in
        [0-9]*) meta=linux-image-$1-amd64 ;;
        default) ! grep -qi ubuntu /etc/os-release || meta=linux-image-virtual ;;
        *) use_suite "$1" ;;
        esac
        apt_options+=(-o APT::Sandbox::User=root)
        apt-get "${apt_options[@]}" update -qq >&2
        image=$(depends_on "$meta" 'linux-image-[0-9].*')
        [ -n "$image" ] || fail "this distribution has no package $meta"
        rm -rf "$folder" && mkdir -p "$folder/boot" && cd "$folder" || exit
        for package in "$image" $(depends_on "$image" 'linux-(modules|binary)-.*'); do
            apt-get "${apt_options[@]}" download -qq "$package" >&2
            dpkg-deb -x "$package"_*.deb . && rm "$package"_*.deb
        done
        [ -d lib/modules ] || ln -s usr/lib lib
        image=${image#linux-image-}
        [ -e "boot/vmlinuz-$image" ] || cp "lib/modules/$image/vmlinuz" "boot/vmlinuz-$image"
        depmod -b . "$image"
        touch ready
    fi
    echo "$folder"
}

# Compiles here what the guest's daemon would, since that takes minutes under emulation.
compile_for_guest() {
    [ -s "$kernel/btf" ] || vng --run "$kernel"/boot/vmlinuz-* "${options[@]}" --rwdir "$kernel" \
        -- cp /sys/kernel/btf/vmlinux "$kernel/btf" </dev/null >"$out/console" 2>&1
    # shellcheck disable=SC2016
    (cd "$repository" && unshare --mount sh -c 'mount --bind "$0" /sys/kernel/btf/vmlinux && exec "$@"' \
        "$kernel/btf" python -c 'import sys, tests.support.harness as h; h.build_all(sys.argv[1])' "$out/workshop")
}

require_root
shopt -s inherit_errexit
options=(--disable-microvm --force-9p --memory 3G --append mitigations=off --cpus "${EBPH_GUEST_CPUS:-2}")
[ -n "${EBPH_GUEST_KVM:-}" ] || options+=(--disable-kvm)
with_systemd=
if [ "${1:-}" = --systemd ]; then
    with_systemd=1
    shift
fi
if [ "${1:-}" = --no-bpf-lsm ]; then
    options+=(--append "lsm=landlock,lockdown,yama,apparmor")
    shift
fi
if [ "${1:-}" = --preempt ]; then
    options+=(--append "preempt=$2")
    shift 2
fi
[ $# -gt 0 ] || fail "name a kernel: default, a series such as 6.12, or a suite such as sid"
[ "$(uname -m)" = x86_64 ] || fail "guests are set up for x86-64 only"
install_packages "${runtime_packages[@]}" "${test_packages[@]}" "${guest_packages[@]}"
use_checkout '[dev]'
kernel=$(fetch_kernel "$1")
shift

out=$(mktemp -d "$repository/.guests/run.XXXXXX")
trap 'rm -rf "$out"' EXIT
mkdir "$out/workshop"
# Every Python start makes thousands of file lookups, each slow over 9p: serve them from memory.
python -m compileall -q "$repository"/{cli,ebph}
in_memory=("$repository"/{.venv,bpf,cli,ebph} "$(python -c 'import os; print(os.path.dirname(os.__file__))')")
tar -cPf "$out/python.tar" --exclude={'*mypy*',ruff,'config-3*'} "${in_memory[@]}"
compile_for_guest
if [ -n "$with_systemd" ]; then
    # The guest has no network, and install.sh runs there.
    mapfile -t dependencies < <(python -c 'import sys, tomllib
print(*tomllib.load(sys.stdin.buffer)["project"]["dependencies"], sep="\n")' <"$repository/pyproject.toml")
    pip wheel --quiet --wheel-dir "$out/wheels" setuptools "${dependencies[@]}"
    # The guest shares this machine's files: keep its services, generators and /tmp out of the boot.
    # An empty `container` keeps a stray /.dockerenv from making systemd ignore these arguments.
    mkdir -p "$out/generators" /lib/modules
    ln -s /lib/systemd/system-generators/systemd-debug-generator "$out/generators"
    boot=(container= "SYSTEMD_GENERATOR_PATH=$out/generators" systemd.unit=serial-getty@ttyS0.service
        systemd.mask=systemd-tmpfiles-setup.service systemd.default_timeout_start_sec=900)
    options+=(--systemd --append "${boot[*]}")
fi
# Under systemd, the guest loads no module by itself.
cat >"$out/run" <<EOF
export PIP_NO_INDEX=1 PIP_FIND_LINKS=${out@Q}/wheels
export PATH=${PATH@Q} CI=${CI:-} EBPH_TEST_GUEST=1 TMPDIR=/run/t EBPH_TEST_WORKSHOP=/run/t/workshop
modprobe --dirname ${kernel@Q} -a loop tun veth sch_ingress cls_bpf nf_tables nft_queue nfnetlink_queue
mkdir /run/t && mount -t tmpfs tmpfs /run/t && cp -r ${out@Q}/workshop /run/t && cd ${repository@Q}
mkdir /run/t/copy && tar -b 1000 -xf ${out@Q}/python.tar -C /run/t/copy
for folder in ${in_memory[*]@Q}; do mount --bind "/run/t/copy\$folder" "\$folder"; done
{ uname -r; pytest -p no:cacheprovider -p no:hypothesispytest --timeout 1200 ${*@Q}; echo \$? >${out@Q}/status; } >>${out@Q}/log 2>&1
EOF
touch "$out/log"
# With no terminal, a guest's own output is lost.
timeout 3h vng --run "$kernel"/boot/vmlinuz-* "${options[@]}" --verbose \
    --append loglevel=5 --rwdir "$out" -- bash "$out/run" </dev/null >>"$out/console" 2>&1 &
guest=$!
tail --pid "$guest" -n +1 -f "$out/log"
wait "$guest" || true
[ -e "$out/status" ] || fail "the guest did not finish: $(tail -n 80 "$out/console")"
exit "$(cat "$out/status")"
