#!/usr/bin/env bash
# Installs or upgrades ebpH from this checkout. With --uninstall, removes it.
# Configuration, profiles and logs are never touched.
# shellcheck source=scripts/common.sh
. "$(dirname "$0")/common.sh"

home=/opt/ebph
library=(/usr/local/include/libebph.h /usr/local/lib/libebph.so)
help_files=$home/help-files
system_unit=/usr/local/lib/systemd/system/ebphd.service
user_unit=/usr/local/lib/systemd/user/ebph-notify.service

has_systemd() {
    [ -d /run/systemd/system ]
}

install_ebph() {
    local command
    install_packages "${runtime_packages[@]}"
    make_venv "$home"
    # From a copy, so that the build leaves no files of root's in the checkout.
    source=$(mktemp -d)
    trap 'rm -rf "$source"' EXIT
    cp -r "$repository"/{bpf,cli,ebph,libebph,pyproject.toml,setup.py,README.md,LICENSE} "$source"
    "$home/bin/pip" install --quiet --use-pep517 "$source"
    for command in "${commands[@]}"; do
        ln -sf "$home/bin/$command" "/usr/local/bin/$command"
    done
    "$home/bin/ebph-admin" helpfiles /usr/local/share >"$help_files"
    getent group ebph >/dev/null || groupadd --system ebph
    getent passwd ebph-jails >/dev/null ||
        useradd --system --user-group --no-create-home --home-dir / --shell /usr/sbin/nologin ebph-jails ||
        echo "Could not add the user ebph-jails, so the workers will run as nobody." >&2
    install -D -m 644 "$repository/libebph/libebph.h" "${library[0]}"
    install -D "$home"/lib/python3*/site-packages/ebph/libebph.so "${library[1]}"
    ldconfig
    mkdir -p /etc/ebpH
    [ -d /var/log/ebpH ] || install -d -m 750 -g ebph /var/log/ebpH
    install -D -m 644 "$repository/systemd/ebphd.service" "$system_unit"
    install -D -m 644 "$repository/systemd/ebph-notify.service" "$user_unit"
    "$home/bin/ebph-admin" doctor
    if has_systemd; then
        systemctl daemon-reload
        systemctl try-restart ebphd.service
        echo "Installed. To run it now and at every boot: systemctl enable --now ebphd"
    else
        echo "Installed. To run it: ebphd start. If it runs already: ebphd restart"
    fi
}

uninstall_ebph() {
    if has_systemd && [ -e "$system_unit" ]; then
        systemctl disable --now ebphd.service
    fi
    [ ! -x "$home/bin/ebphd" ] || "$home/bin/ebphd" stop
    [ ! -e "$help_files" ] || xargs -r rm -f <"$help_files"
    rm -rf "$home" "${library[@]}" /var/cache/ebpH "$system_unit" "$user_unit" "${commands[@]/#//usr/local/bin/}"
    ! has_systemd || systemctl daemon-reload
    echo "Removed. /etc/ebpH, /var/lib/ebpH and /var/log/ebpH are left as they are."
}

require_root
umask 022
unset EBPH_ROOT
[ ! -e /usr/lib/ebph/pyvenv.cfg ] || fail "the package ebph is installed; use apt, or remove that first"
case "$*" in
"") install_ebph ;;
--uninstall) uninstall_ebph ;;
*) fail "usage: install.sh [--uninstall]" ;;
esac
