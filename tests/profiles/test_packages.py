"""Real rpm and pacman databases vouch for the files that they installed."""

import os
from pathlib import Path

import pytest

from ebph.profiles import packages
from ebph.profiles.names import Stamp
from tests.support.packages import run, staged

pytestmark = pytest.mark.host_only


def check_voucher(tool, name):
    path = os.fsencode(tool)
    assert packages.voucher(path, Stamp.of_file(path)) == name
    tool.write_bytes(b"tampered")
    assert packages.voucher(path, Stamp.of_file(path)) is None


def test_rpm_vouches(tmp_path, monkeypatch, workshop):
    tool = tmp_path / "bin/tool"
    tree = staged(tmp_path, 1, {tool: b"content"})
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".rpmmacros").write_text(f"%_dbpath {tmp_path}/db\n%_topdir {tmp_path}/rpm\n")
    (tmp_path / "shop.spec").write_text(
        "Name: shop\nVersion: 1\nRelease: 1\nSummary: -\nLicense: MIT\nBuildArch: noarch\n"
        f"%description\n-\n%install\ncp -a {tree}/. %{{buildroot}}\n%files\n{tool}\n"
    )
    run("rpmbuild", "-bb", tmp_path / "shop.spec")
    run("rpm", "--install", "--nodeps", "--force-debian", *tmp_path.glob("rpm/RPMS/*/*.rpm"))
    check_voucher(tool, "rpm:shop")


def test_pacman_vouches(tmp_path, mount):
    tool = tmp_path / "bin/a tool"
    tree = staged(tmp_path, 1, {tool: b"content"})
    mount(Path("/var/lib"), "-t", "tmpfs", "tmpfs")  # for a database of the test's own
    Path("/var/lib/pacman").mkdir()
    (tree / ".PKGINFO").write_text("pkgname = shop\npkgver = 1-1\narch = any\n")
    member = tool.relative_to("/")
    listing = ["--format=mtree", "--options=!all,type,sha256"]
    run("bsdtar", "-czf", ".MTREE", *listing, member, cwd=tree)
    run("bsdtar", "-cf", tmp_path / "shop.pkg.tar", ".PKGINFO", ".MTREE", member, cwd=tree)
    tool.parent.mkdir()
    (tmp_path / "pacman.conf").write_text("[options]\nSigLevel = Never\nLogFile = /dev/null\n")
    run(
        "pacman",
        "--config",
        tmp_path / "pacman.conf",
        "-U",
        "--noconfirm",
        tmp_path / "shop.pkg.tar",
    )
    check_voucher(tool, "pacman:shop")
