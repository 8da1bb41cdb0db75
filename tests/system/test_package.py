"""The Debian package, installed with apt in a fresh root that has no compiler and no pip."""

import re
import shutil
import subprocess

import pytest

from tests.support.harness import COMMANDS, REPOSITORY

pytestmark = pytest.mark.host_only
# All its mounts end with it. The root's own /sys has no bpffs, so nothing is pinned in ours.
ENTER = """
mount --bind "$0" "$0" && cd "$0"
mount -t proc proc proc && mount -t sysfs sysfs sys && mount --rbind /dev dev
mount -t tmpfs tmpfs run && mkdir -p old && pivot_root . old && umount --lazy /old
exec env -i PATH=/usr/sbin:/usr/bin LANG=C.UTF-8 DEBIAN_FRONTEND=noninteractive bash -euc "$1"
"""
LIFE = """
trap 'ebphd stop --root / 2>/dev/null || true' EXIT
echo 'log: {keep: 7}' >/etc/ebpH/ebph.yaml
ebphd start --root / --follow $$
/usr/lib/ebph/demo/hello
ebph-admin normalize --exe /usr/lib/ebph/demo/hello
ebph-admin block 192.0.2.7 --reason kept
ebph-admin fleet init /tmp/fleet --host one
dpkg --install /tmp/later.deb
ebphd restart --root /
echo "upgraded: $(ebph-ps -p | grep hello) $(ebph-admin lists | tail -1)"
/usr/lib/ebph/demo/hello again
apt-get purge -qq -y ebph
echo "left: $(ls -d /usr/lib/ebph /usr/bin/ebph* /run/ebph.sock 2>/dev/null)."
dpkg --install /tmp/later.deb
ebphd start --root / --follow $$
echo "again: $(ebph-ps -p | grep hello) $(ebph-admin lists | tail -1) $(ebph-admin get log.keep)"
ebph-admin incidents
"""


@pytest.fixture(scope="module")
def packages(tmp_path_factory, workshop):
    """This build, and the same files as a later version."""
    folder = tmp_path_factory.mktemp("dist")
    built = subprocess.check_output([REPOSITORY / "scripts/build-deb.sh", folder], text=True)
    (folder / built.splitlines()[-1]).rename(first := folder / "first.deb")
    subprocess.run(["dpkg-deb", "--raw-extract", first, folder / "files"], check=True)
    control = folder / "files/DEBIAN/control"
    control.write_text(re.sub(r"(?m)^Version: .*", r"\g<0>.1", control.read_text()))
    later = ["dpkg-deb", "-Znone", "--build", folder / "files", folder / "later.deb"]
    subprocess.run(later, check=True)
    return first, folder / "later.deb"


@pytest.mark.parametrize("suite", ["bookworm", "trixie"])
def test_it_installs_runs_the_demo_upgrades_and_leaves_the_data(packages, suite, tmp_path, mount):
    root = mount(tmp_path / "disk", "-t", "tmpfs", "-o", "mode=755", "tmpfs") / "root"
    subprocess.run(["mmdebstrap", "--quiet", "--variant=minbase", suite, root], check=True)
    for package in packages:
        shutil.copy(package, root / "tmp")

    def run(script, *flags):
        command = ["unshare", "--mount", *flags, "sh", "-ec", ENTER, root, script]
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        assert done.returncode == 0, done.stdout
        return done.stdout

    run("apt-get update -qq; apt-get install -qq -y /tmp/first.deb")
    assert run("type -p gcc cc clang pip pip3 || true; dpkg --verify ebph") == ""
    for name in COMMANDS:
        assert (root / f"usr/share/man/man8/{name}.8.gz").is_file()
        assert (root / f"usr/share/bash-completion/completions/{name}").is_file()
    for unit in ("system/ebphd.service", "user/ebph-notify.service"):
        for program in re.findall(
            r"(?m)^Exec\w+=/(\S+)", (root / "usr/lib/systemd" / unit).read_text()
        ):
            assert (root / program).is_file()

    demo = run("/usr/lib/ebph/demo/demo.sh", "--net")
    assert re.search(r"High incident \w+, at .*\nDid: +read \S+/id_ed25519", demo)
    assert "WARNING: Anomalies in PID" in demo
    life = run(LIFE, "--net")
    assert re.search(r"upgraded: .*hello +normal .*192\.0\.2\.7 .*kept\n", life), life
    # The upgrade replaced hello too, and the package vouches for that.
    assert "left: .\n" in life
    assert re.search(r"again: .*hello +probation .*192\.0\.2\.7 .*kept 7\n", life), life
    assert "hello" in life.rpartition("again:")[2].partition("\n")[2]
