"""Programs under snapshots and in containers, and a container's users."""

import os
import shutil
import subprocess

import pytest

from tests.support.containers import container_command
from tests.support.harness import UNUSED_CALLS, words
from tests.support.packages import run

pytestmark = pytest.mark.host_only
A, B = UNUSED_CALLS[:2]


def run_under(root, *arguments):
    run("chroot", root, *arguments)


def copies_of_a_root(kind, tmp_path, mount, fill):
    """Returns two roots whose folders have one inode number and generation."""
    image = tmp_path / "disk.img"
    with image.open("wb") as file:
        file.truncate(120 << 20)
    run(f"mkfs.{kind}", "-q", image)
    disk = mount(tmp_path / "disk", "-o", "loop", image)
    if kind == "btrfs":
        run("btrfs", "subvolume", "create", disk / "base")
        fill(disk / "base/root")
        for number in "12":
            (disk / number).mkdir()
            run("btrfs", "subvolume", "snapshot", disk / "base", disk / number / "snapshot")
        return [disk / number / "snapshot/root" for number in "12"]
    fill(disk / "root")
    run("sync", "--file-system", disk)
    copy = tmp_path / "copy.img"
    run("cp", "--sparse=always", image, copy)
    return [disk / "root", mount(tmp_path / "copy", "-o", "loop", copy) / "root"]


@pytest.mark.parametrize("kind", ["btrfs", "ext4"])
def test_two_snapshots_are_two_roots_also_after_a_restart(own_daemon, tmp_path, mount, build, kind):
    def fill(root):
        root.mkdir()
        shutil.copy(build("caller"), root / "interpreter")

    daemon = own_daemon().start()
    roots = copies_of_a_root(kind, tmp_path, mount, fill)
    for root, call in zip(roots, (A, B), strict=True):
        (root / "app").write_bytes(build("caller").read_bytes() + call.encode())
        (root / "job").write_text("#!/interpreter pause\n")
        for name in ("app", "job"):
            (root / name).chmod(0o755)

    def run_all():
        for root, call in zip(roots, (A, B), strict=True):
            run_under(root, "/app", *words(*[call] * 30))
            subprocess.run(["chroot", root, "/job"], input=b"", capture_output=True)
        rows = (row for row in daemon.profiles() if row["root"] == "chroot")
        return sorted((row["exe"], row["key"]) for row in rows)

    first = run_all()
    assert [exe for exe, _ in first] == ["/app", "/app", "/job", "/job"]
    for _, key in first:
        daemon.normalize(key=key)
    daemon.restart_cold()
    assert run_all() == first
    assert not daemon.events(severity="high")


def test_containers_that_share_an_interpreter_do_not_share_a_script(ebph, srv, tmp_path):
    for name in ("one", "two"):
        (root := srv / f"{tmp_path.name}{name}/bundle/rootfs").mkdir(parents=True)
        (root / "entry").write_text("#!/usr/bin/true\n")
        (root / "entry").chmod(0o755)
        run(*container_command("runc", root.parent, "/entry", shared=["/usr", "/lib", "/lib64"]))
    assert [row["root"] for row in ebph.profiles() if row["exe"] == "/entry"] == ["container"] * 2


@pytest.mark.parametrize(
    ("passwd", "first_uid", "user"),
    [
        ("root:x:0:0::/:\nshop:x:33:33::/:\n", 0, "shop"),
        ("other:x:100033:0::/:\nshop:x:33:33::/:\n", 100000, "shop"),
        ("root:x:0:0::/:\n", 0, None),
        (None, 0, None),
    ],
)
def test_a_container_on_a_plain_folder_names_its_own_users(
    ebph, srv, tmp_path, build, spawn, passwd, first_uid, user
):
    bundle, name = srv / tmp_path.name / "bundle", tmp_path.name[-12:]
    for folder in ("etc", "proc", "dev"):
        (bundle / "rootfs" / folder).mkdir(parents=True)
        os.chown(bundle / "rootfs" / folder, first_uid, first_uid)
    shutil.copy(build("caller"), bundle / "rootfs" / name)
    if passwd:
        (bundle / "rootfs/etc/passwd").write_text(passwd)
    mapping = [{"containerID": 0, "hostID": first_uid, "size": 65536}]
    linux = {"uidMappings": mapping, "gidMappings": mapping} if first_uid else {}
    script = words("pause", *UNUSED_CALLS[:30], "pause")
    process = spawn(*container_command("runc", bundle, f"/{name}", *script, uid=33, **linux))
    assert process.stdout.read(1) == b"."
    (profile,) = (row for row in ebph.profiles() if row["exe"] == f"/{name}")
    ebph.normalize(key=profile["key"])
    event = process.go_on() and ebph.event("anomaly", key=profile["key"])
    assert (profile["root"], event["uid"], event["user"]) == ("container", first_uid + 33, user)
    process.finish()
