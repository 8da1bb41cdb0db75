# shellcheck shell=bash
# Sourced by the other scripts.
set -euo pipefail

repository=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=$repository/.venv
# shellcheck disable=SC2034
{
    commands=(bpfbench ebphd ebph-admin ebph-notify ebph-ps ebph-replay ebph-top)
    runtime_packages=(gcc libc6-dev libbpf1 libpcre2-8-0 python3-bpfcc python3-venv)
    test_packages=(bindfs e2fsprogs ethtool git groff-base iproute2 ipset libarchive-tools nftables linux-libc-dev-arm64-cross
        openssh-client openssh-server pacman-package-manager rpm runc shellcheck strace sudo systemd tcpdump tmux zsh zstd)
    # Multi-call binaries, and what puts programs at versioned paths or under other roots.
    test_packages+=(btrfs-progs busybox-static crun musl-tools nix-bin rust-coreutils squashfs-tools toybox ucf)
    test_packages+=(debian-archive-keyring mmdebstrap) # for fresh roots to install the package in
    # The servers of benchmarks/range.
    test_packages+=(cron faketime gunicorn logrotate nginx-light nodejs openssl php-fpm postgresql procps
        redis-server apache2-bin caddy haproxy)
    guest_packages=(dbus file kmod libpam-systemd qemu-system-x86 udev xz-utils)
}

fail() {
    echo "$(basename "$0"): $*" >&2
    exit 1
}

require_root() {
    [ "$(id -u)" = 0 ] || fail "run this as root, with sudo"
}

install_packages() {
    local package missing=()
    if ! command -v apt-get >/dev/null; then
        echo "No apt-get here. Make sure that you have the equivalents of: $*" >&2
        return
    fi
    for package; do
        [ "$(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] ||
            missing+=("$package")
    done
    [ ${#missing[@]} = 0 ] && return
    echo "Installing ${missing[*]}"
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}" >/dev/null
}

# Has apt read another suite of Debian, with lists of its own. Nothing is installed from there.
use_suite() {
    local folder=$repository/.guests/apt-$1
    install_packages debian-archive-keyring >&2
    mkdir -p "$folder/lists/partial"
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] http://deb.debian.org/debian $1 main" \
        >"$folder/sources.list"
    apt_options=(-o "Dir::Etc::SourceList=$folder/sources.list" -o Dir::Etc::SourceParts=/nonexistent
        -o "Dir::State::Lists=$folder/lists" -o Dir::State::Status=/dev/null -o "Dir::Cache=$folder"
        -o Acquire::Languages=none)
}

# Unpacks a package of this distribution, or of the suite $2, into .peers/. Installing would start it.
fetch_peer() {
    local folder=$repository/.peers/$1${2:+-$2} apt_options=()
    [ ! -d "$folder/usr" ] && command -v apt-get >/dev/null || return 0
    mkdir -p "$folder"
    [ -z "${2:-}" ] || use_suite "$2"
    apt_options+=(-o APT::Sandbox::User=root)
    apt-get "${apt_options[@]}" update -qq
    (cd "$folder" && apt-get "${apt_options[@]}" download -qq "$1" && dpkg-deb -x "$1"_*.deb . && rm "$1"_*.deb)
}

# Unpacks Debian 13's Suricata and its libraries into .peers/, since Debian 12 has none.
fetch_suricata() {
    local folder=$repository/.peers/suricata
    [ ! -d "$folder" ] && command -v mmdebstrap >/dev/null || return 0
    rm -rf "$folder.part"
    mmdebstrap --quiet --variant=extract --include=suricata trixie "$folder.part"
    mv "$folder.part" "$folder"
}

# Unpacks Elastic's own package of the ECS fields into .peers/.
fetch_ecs() {
    local folder=$repository/.peers/ecs
    [ ! -d "$folder/package" ] || return 0
    command -v npm >/dev/null || install_packages npm
    mkdir -p "$folder"
    (cd "$folder" && tar -xzf "$(npm pack --silent @elastic/ecs@9.4.0)" && rm ./*.tgz)
}

make_venv() {
    /usr/bin/python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
        fail "ebpH needs Python 3.11 or later"
    [ -x "$1/bin/pip" ] || /usr/bin/python3 -m venv "$1"
}

# Installs the checkout in .venv, editable, and puts it on PATH. $1: extras such as [dev], or "".
use_checkout() {
    local stamp=$venv/.installed$1 input
    make_venv "$venv"
    for input in "$repository"/{pyproject.toml,setup.py,libebph/*,libebph/jails/*,ebph/jails/records.h}; do
        if [ ! "$stamp" -nt "$input" ] || [ ! -e "$repository/ebph/libebph.so" ]; then
            "$venv/bin/pip" install --quiet --use-pep517 --editable "$repository$1"
            # The extras include the rest. A second install would pull it from under running tests.
            touch "$stamp" "$venv/.installed"
        fi
    done
    PATH=$venv/bin:$PATH:/usr/sbin:/sbin
}
