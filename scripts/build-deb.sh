#!/usr/bin/env bash
# Builds dist/ebph_VERSION_ARCH.deb, or puts it in the folder $1. The package holds its Python
# libraries, for each of several Pythons, so it needs no compiler and no PyPI where it is installed.
# It runs on the distribution that built it and on later ones.
# shellcheck source=scripts/common.sh
. "$(dirname "$0")/common.sh"

[[ $# -le 1 && ${1:-} != -* ]] || fail "usage: build-deb.sh [FOLDER]"
too_new=15
mapfile -t pythons < <(seq -f 3.%g "$(/usr/bin/python3 -c 'import sys; print(sys.version_info[1])')" $((too_new - 1)))
[ ${#pythons[@]} != 0 ] || fail "Python 3.$too_new is not supported yet"
output=$(realpath -m "${1:-$repository/dist}")
umask 022
unset EBPH_ROOT
[ "$(id -u)" != 0 ] || install_packages gcc libc6-dev python3-venv
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
top=$work/top
home=$top/usr/lib/ebph
triplet=$(gcc -print-multiarch)
pip=("$work/venv/bin/pip" --quiet --disable-pip-version-check)

add_libraries() {
    local python
    make_venv "$work/venv"
    mkdir -p "$work/source" "$home/packages"
    tar -C "$repository" --exclude='*.so' --exclude=__pycache__ -c \
        bpf cli ebph libebph pyproject.toml setup.py README.md LICENSE | tar -C "$work/source" -x
    "${pip[@]}" wheel --use-pep517 --wheel-dir "$work/wheels" "$work/source"
    "${pip[@]}" install --no-index --no-compile "$work"/wheels/*.whl
    # Every Python gets the same versions, so their files differ only where the name has its tag.
    "$work/venv/bin/pip" list --format=freeze --exclude pip --exclude setuptools >"$work/versions"
    for python in "${pythons[@]}"; do
        [ "$python" != 3.14 ] || sed -i '/^backports.zstd=/d' "$work/versions" # It has its own.
        "${pip[@]}" install --no-compile --no-deps --only-binary=:all: --python-version "$python" \
            --root-user-action=ignore --find-links "$work/wheels" --target "$work/$python" \
            --requirement <(grep -v '^ebph==' "$work/versions") "$work"/wheels/ebph-*.whl
        rm -rf "${work:?}/$python"/{bin,share}
        tar -C "$work/$python" -c . | tar -C "$home/packages" --skip-old-files -x
        mkdir -p "$home/lib/python$python"
        ln -s ../../packages "$home/lib/python$python/site-packages"
    done
    rm -f "$home"/packages/*.dist-info/direct_url.json
}

# The folder is a virtualenv of whichever Python the system has, also after an upgrade of that.
add_commands() {
    local command
    mkdir -p "$home/bin" "$top/usr/bin"
    printf 'home = /usr/bin\ninclude-system-site-packages = false\n' >"$home/pyvenv.cfg"
    ln -s /usr/bin/python3 "$home/bin/python"
    for command in "${commands[@]}"; do
        sed '1c#!/usr/lib/ebph/bin/python' "$work/venv/bin/$command" >"$home/bin/$command"
        chmod 755 "$home/bin/$command"
        ln -s "../lib/ebph/bin/$command" "$top/usr/bin/$command"
    done
}

add_the_rest() {
    local share=$top/usr/share units=$top/usr/lib/systemd
    "$work/venv/bin/ebph-admin" helpfiles "$share" >/dev/null
    gzip -9n "$share"/man/man8/*
    mv "$share/zsh/site-functions" "$share/zsh/vendor-completions"
    install -D -m 644 -t "$units/system" "$repository/systemd/ebphd.service"
    install -D -m 644 -t "$units/user" "$repository/systemd/ebph-notify.service"
    sed -i 's|/usr/local/bin/|/usr/bin/|' "$units"/*/*.service
    install -D -m 644 -t "$top/usr/include" "$repository/libebph/libebph.h"
    mkdir -p "$top/usr/lib/$triplet"
    ln -s ../ebph/packages/ebph/libebph.so "$top/usr/lib/$triplet/libebph.so"
    install -D -m 644 -t "$share/doc/ebph" "$repository/README.md"
    install -D -m 644 -t "$share/doc/ebph/docs" "$repository"/docs/*
    {
        cat "$repository/LICENSE"
        printf '\nEach library in /usr/lib/ebph/packages has its licence in its .dist-info folder.\n'
    } >"$share/doc/ebph/copyright"
    install -D -t "$home/demo" "$repository"/scripts/{demo.sh,common.sh,shop.py}
    gcc -Wall -Wextra -Werror -o "$home/demo/hello" "$repository/scripts/hello.c"
}

add_libraries
add_commands
add_the_rest

# The time of the last commit makes each build an upgrade of those before it.
moment=${SOURCE_DATE_EPOCH:-$(git -C "$repository" log -1 --format=%ct 2>/dev/null || date +%s)}
version=$(sed -n 's/^ebph==//p' "$work/versions")+$(date -u -d "@$moment" +%Y%m%d%H%M%S)
install -D -t "$top/DEBIAN" "$repository"/packaging/deb/{preinst,postinst,prerm,postrm}
install -m 644 -t "$top/DEBIAN" "$repository/packaging/deb/triggers"
sed -e "s/@VERSION@/$version/; s/@ARCHITECTURE@/$(dpkg --print-architecture)/" \
    -e "s/@OLDEST_PYTHON@/${pythons[0]}/; s/@TOO_NEW_PYTHON@/3.$too_new/" \
    -e "s/@LIBC@/$(getconf GNU_LIBC_VERSION | cut -d' ' -f2)/; s/@SIZE@/$(du -sk "$top" | cut -f1)/" \
    "$repository/packaging/deb/control" >"$top/DEBIAN/control"
(cd "$top" && find usr -type f -print0 | sort -z | xargs -0 md5sum >DEBIAN/md5sums)
mkdir -p "$output"
file=$output/ebph_${version}_$(dpkg --print-architecture).deb
dpkg-deb --root-owner-group -Zzstd -z9 --build "$top" "$file" >/dev/null
echo "$file"
