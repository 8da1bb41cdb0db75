"""Programs whose every version has a path of its own."""

import os
import shutil
import subprocess

import pytest

from ebph.client import RequestError
from ebph.profiles.versions import without_versions
from tests.support.harness import UNUSED_CALLS, wait_for, words
from tests.support.packages import run

pytestmark = pytest.mark.host_only
A, B = UNUSED_CALLS[:2]


def point(link, target):
    link.unlink(missing_ok=True)
    link.symlink_to(target)


def write_version(path, build, mark):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(build("caller").read_bytes() + mark)
    path.chmod(0o755)
    return path


@pytest.mark.parametrize(
    ("one", "other", "is_same"),
    [
        (f"/nix/store/{'x' * 32}-nginx-1.24.0/bin/a", f"/nix/store/{'y' * 32}-nginx-1.26/bin/a", 1),
        ("/snap/tool/41/bin/tool", "/snap/tool/x1/bin/tool", 1),
        ("/srv/shop/releases/20260101T1200/run", "/srv/shop/releases/20260102T0900/run", 1),
        ("/srv/shop/releases/3f9c2ab/run", "/srv/shop/releases/deadbee/run", 1),
        ("/opt/node-v20.1.0-linux/bin/node", "/opt/node-v22.3.1-linux/bin/node", 1),
        ("/srv/site1/bin/run", "/srv/site2/bin/run", 0),
        ("/srv/db/bin/run", "/srv/cafe/bin/run", 0),
        ("/store/aaa-tool/bin/run", "/store/bbb-other/bin/run", 0),
    ],
)
def test_which_paths_are_versions_of_one(one, other, is_same):
    assert (without_versions(one.encode()) == without_versions(other.encode())) == is_same


@pytest.mark.parametrize(
    ("old", "new", "is_run_by_link", "runs_first"),
    [
        ("store/aaa-tool", "store/bbb-tool", False, False),
        ("blue", "green", True, False),
        ("releases/41", "releases/42", True, True),
    ],
)
def test_trust_carries_the_profile_to_where_a_link_has_moved(
    ebph, tmp_path, build, spawn, old, new, is_run_by_link, runs_first
):
    link, tool = tmp_path / "current", tmp_path / "current/bin/tool"
    first, second = (
        write_version(tmp_path / v / "bin/tool", build, v.encode()) for v in (old, new)
    )
    point(link, old)
    run(tool if is_run_by_link else first, *words(A))
    (before,) = ebph.normalize(exe=tool)
    point(link, new)
    early = spawn(tool, "pause", "pause").paused() if runs_first else None

    (after,) = ebph.trust(exe=tool)
    assert (after["key"], after["status"], after["exe"]) == (
        before["key"],
        "probation",
        str(second),
    )
    process = early or spawn(tool, "pause").paused()
    assert ebph.process(process.pid)["key"] == before["key"]
    assert A in ebph.profile(tool)["calls"]
    assert [row["key"] for row in ebph.profiles() if str(tmp_path) in row["exe"]] == [before["key"]]
    assert not ebph.events(key=before["key"], severity="high")


@pytest.mark.parametrize(
    "names", ["shop/run blog/run", "site-1/run site-2/run", "7z 7za", "python3.11 python3.12"]
)
def test_trust_takes_no_other_programs_profile(ebph, tmp_path, build, names):
    one, other = (write_version(tmp_path / name, build, b"") for name in names.split())
    run(one)
    ebph.normalize(exe=one)
    with pytest.raises(RequestError, match="no profile belongs"):
        ebph.trust(exe=other)
    run(other)
    assert [row["status"] for row in ebph.trust(exe=other)] == ["training"]


def test_unfinished_training_is_carried_over_and_back(ebph, tmp_path, build):
    old, new = (write_version(tmp_path / f"tool-1.{n}/tool", build, b"%d" % n) for n in (1, 2))
    run(old, *words("repeat 600 {", A, "}"))
    run(new)
    key = ebph.profile(old)["key"]
    for path in (new, old):
        assert [(row["key"], row["exe"]) for row in ebph.trust(exe=path)] == [(key, str(path))]


def test_a_carried_profile_keeps_its_key_and_its_rule_over_a_restart(
    own_daemon, tmp_path, build, spawn
):
    daemon, tool = own_daemon(), tmp_path / "current/tool"
    paths = [write_version(tmp_path / f"v{n}/tool", build, b"%d" % n) for n in range(3)]
    point(tool.parent, "v0")
    daemon.write_config(programs=[{"exe": str(tool), "mode": "report"}])
    daemon.start()
    run(tool)
    (before,) = daemon.normalize(exe=tool)
    for number in (1, 2):
        point(tool.parent, f"v{number}")
        daemon.trust(exe=tool)
        row = daemon.process(spawn(tool, "pause").paused().pid)
        assert (row["key"], row["mode"]) == (before["key"], "report")
        assert daemon.event("upgraded", exe=paths[number])["voucher"] == "trust"
        daemon.restart_cold()
    assert (daemon.profile(tool)["key"], daemon.profile(tool)["exe"]) == (row["key"], str(paths[2]))


def test_a_service_stays_itself_and_learns_again_after_trust(ebph, new_actor, build):
    actor = new_actor(ebph)
    link, versions = (
        actor.home / "current",
        [actor.home / f"{name}-shop" for name in ("aaa", "bbb")],
    )
    for folder in versions:
        folder.mkdir()
        shutil.copy(build("actor"), folder / "shop")
    point(link, versions[0])
    name = actor.start([link / "shop"]).serve().row()["name"]
    ebph.normalize(service=name)
    actor.process.finish()
    point(link, versions[1])
    ebph.trust(exe=link / "shop")
    row = actor.start([link / "shop"]).serve().row()
    assert (row["name"], row["status"]) == (name, "probation")
    assert not ebph.events(service=name, severity="high")


def check_succession(daemon, parent, old, new, voucher):
    daemon.train(parent, "fork { exec", old, A, "}")
    (before,) = daemon.normalize(exe=old)
    parent.run("fork { exec", new, A, "}")
    event = daemon.event("upgraded", exe=new)
    assert (event["key"], event["voucher"]) == (before["key"], voucher)
    assert wait_for(lambda: daemon.profile(new)["status"] == "probation")
    assert not daemon.events("new_executable", parent_exe=str(parent))


def test_a_snaps_next_revision_takes_over_by_itself(ebph, tmp_path, srv, build, mount, program):
    tools = []
    for revision in ("41", "42"):
        write_version(tmp_path / revision / "bin/tool", build, b"." * int(revision))
        run("mksquashfs", tmp_path / revision, image := tmp_path / f"{revision}.snap", "-noD")
        tools.append(mount(srv / "snap/tool" / revision, "-o", "loop", image) / "bin/tool")
    check_succession(ebph, program, *tools, "snap:tool")

    loose = write_version(srv / "snap/tool/43/bin/tool", build, b"43")
    program.run("fork { exec", loose, "}")
    assert ebph.event("new_executable", parent_exe=str(program))["exe"] == str(loose)


def test_nix_vouches_only_for_what_the_system_needs(own_daemon, tmp_path, srv, build, program):
    environment = os.environ | {
        "NIX_STORE_DIR": f"{srv}/nix/store",
        "NIX_STATE_DIR": f"{srv}/nix/var",
        "NIX_LOG_DIR": f"{srv}/nix/log",
        "NIX_CONFIG": "build-users-group =",
    }

    def add(version):
        write_version(tmp_path / f"tool-{version}/bin/tool", build, version.encode())
        command = ["nix-store", "--add", tmp_path / f"tool-{version}"]
        return subprocess.check_output(command, env=environment, text=True).strip()

    old, new, anyones = map(add, ("1.9", "1.10", "1.11"))
    point(srv / "nix/var/profiles/system", new)
    daemon = own_daemon().start(env=environment)
    check_succession(daemon, program, f"{old}/bin/tool", f"{new}/bin/tool", "nix:tool-1.10")
    program.run("fork { exec", f"{anyones}/bin/tool", "}")
    assert daemon.event("new_executable")["exe"] == f"{anyones}/bin/tool"
