"""`response.on_high: refuse`. What a kernel cannot refuse, it must still judge and report."""

import contextlib
import ctypes
import errno
import os
import random
import shutil
import signal
import time
from pathlib import Path

import pytest

from ebph import _cgroups
from ebph.footprints.sensitive import SensitiveFiles
from tests.support.harness import IN_GUEST, Daemon, inside, wait_for

REFUSE = {"on_high": "refuse"}
PTRACE_DETACH, PTRACE_SEIZE, PTRACE_INTERRUPT = 17, 0x4206, 0x4207
LISTED = ("/srv/*/reports/q[1-4]-????.csv", "*/ledger.db")


@pytest.fixture(scope="module")
def guarded(tmp_path_factory, workshop):
    daemon = Daemon(tmp_path_factory.mktemp("root"), workshop)
    daemon.cgroup = _cgroups.mount_point() / f"ebph-refusal-{os.getpid()}"
    daemon.cgroup.mkdir()
    daemon.write_config(response=REFUSE)
    daemon.start("--cgroup", daemon.cgroup)
    daemon.methods = daemon.status()["refusal"]
    yield daemon
    daemon.stop()
    daemon.cgroup.rmdir()
    daemon.check_events()


@pytest.fixture
def daemon(guarded):
    yield guarded
    guarded.configure(response=REFUSE)
    assert "Internal error" not in guarded.paths.log.read_text()


def open_shop(daemon, new_actor, **options):
    shop = new_actor(daemon)
    shop.database = shop.network.listen("127.0.0.1", 5432)
    shop.stranger = shop.network.listen("127.0.0.1", 4444)
    shop.start(**options).serve()
    shop.do("read", shop.file("www/index.html")).do("read", shop.file("app/index.php"))
    shop.do("write", shop.file("log/access.log")).do("write", shop.file("uploads/1.jpg"))
    return shop.do("connect", "127.0.0.1", 5432).do("run", "/usr/bin/true")


@pytest.fixture
def learner(daemon, new_actor):
    return open_shop(daemon, new_actor, **inside(daemon.cgroup))


@pytest.fixture
def shop(learner):
    return learner.normalize()


def touches(shop):
    """Returns whether touch, which the shop has never run, has any effect."""
    (mark := shop.home / "log/ran.log").unlink(missing_ok=True)
    shop.attempt("run", "/usr/bin/touch", mark)
    return mark.exists()


def test_status_and_doctor_say_what_is_in_force(daemon):
    if IN_GUEST:
        best = "fmod_ret" if "lsm=" in Path("/proc/cmdline").read_text() else "lsm"
        assert set(daemon.methods.values()) == {best}
    assert list(daemon.methods) == ["exec", "read", "write", "connect", "listen", "privilege"]
    assert "report" not in (daemon.methods["exec"], daemon.methods["connect"])
    said = f"exec {daemon.methods['exec']}, read {daemon.methods['read']}"
    assert said in daemon.admin("status").stdout
    if not IN_GUEST:
        assert f"in force: {said}" in daemon.admin("doctor", check=False).stdout
    daemon.configure()
    assert set(daemon.status()["refusal"].values()) == {"report"}


def test_every_kind_of_misuse_fails_and_the_service_goes_on(daemon, shop, srv):
    home, far = shop.home, srv / "billing/orders.csv"
    far.parent.mkdir(exist_ok=True)
    far.touch()
    steps = [
        ("read", shop.file(".ssh/id_ed25519")),
        ("read", shop.file(".env")),
        ("read", far),
        ("read", "/etc/passwd"),
        ("openat2", shop.file(".aws/credentials")),
        ("write", home / ".ssh/authorized_keys"),
        ("write", home / "uploads/door.php"),
        ("empty", shop.file("app/index.php", text="kept")),
        ("rename", home / "uploads/1.jpg", home / "app/plugin.php"),
        ("unlink", shop.file(".bashrc")),
        ("connect", "127.0.0.1", 4444),
        ("udp", "127.0.0.1", 4444),
        ("sendmsg", "127.0.0.1", 4445),
        ("listen", 5555),
        ("raw",),
        ("ptrace",),
        ("chmod", shop.file("uploads/3.jpg"), "4755"),
    ]
    for step in steps:
        shop.news()
        error = shop.attempt(*step)
        (event,) = (each for each in shop.news() if each["severity"] == "high")
        method = daemon.methods[event["action"]]
        if step == ("raw",) and method == "report":
            method = daemon.methods["connect"]
        is_refused = method != "report"
        assert (event["method"], event["refused"]) == (method, is_refused), step
        assert error == errno.EPERM * is_refused, step
        assert not (is_refused and shop.attempt(*step) != errno.EPERM), step
        shop.do("read", home / "www/index.html").do("connect", "127.0.0.1", 5432)
    if daemon.methods["write"] != "report":
        assert (home / "app/index.php").read_text() == "kept" and (home / ".bashrc").exists()
        assert not list(home.rglob("authorized_keys")) + list(home.rglob("[dp]*.php"))


def test_a_new_program_never_runs_until_it_is_accepted(daemon, shop):
    assert not touches(shop)
    (event,) = shop.news()
    assert (event["refused"], event["method"]) == (True, daemon.methods["exec"])
    assert event["why"].startswith(f"{shop.name} tried to run /usr/bin/touch")
    incident = daemon.explain(event["incident"])["incident"]
    assert incident["responses"] == ["Refused exec /usr/bin/touch"]
    for command in (daemon.trust, daemon.tolerize, daemon.normalize):
        command(service=shop.name)
        assert not touches(shop)
    daemon.accept(event["id"])
    assert touches(shop)
    daemon.accept(event["id"], undo=True)
    assert not touches(shop)


def test_a_refusal_outlives_a_restart_and_ends_with_the_daemon(daemon, shop):
    assert not touches(shop)
    daemon.cli("ebphd", "restart")
    daemon.close()
    assert not touches(shop)
    daemon.crash()
    wait_for(lambda: touches(shop), "the lease to end")
    shop.do("connect", "127.0.0.1", 4444)
    daemon.start("--cgroup", daemon.cgroup)
    assert not touches(shop)


def test_a_daemon_that_hangs_refuses_nothing(daemon, shop):
    with daemon.paused():
        wait_for(lambda: touches(shop), "the lease to end")
    wait_for(lambda: not touches(shop), "the lease to return")


def test_a_daemon_whose_event_loop_is_behind_still_refuses(daemon, shop):
    libc, pid = ctypes.CDLL(None), daemon.pid
    # Unlike a signal, ptrace stops the main thread alone.
    assert libc.ptrace(PTRACE_SEIZE, pid, 0, 0) == 0
    try:
        wait_for(lambda: "poll" in Path(f"/proc/{pid}/wchan").read_text(), "an idle loop")
        assert libc.ptrace(PTRACE_INTERRUPT, pid, 0, 0) == 0
        os.waitpid(pid, 0)
        time.sleep(4)
        assert not touches(shop)
    finally:
        libc.ptrace(PTRACE_DETACH, pid, 0, 0)


def test_off_refuses_nothing(daemon, shop):
    daemon.off()
    try:
        assert touches(shop)
    finally:
        daemon.on()
    assert not touches(shop)


def test_scripts_and_dropped_programs_are_stopped_too(shop):
    mark = shop.home / "log/ran.log"
    script = shop.file("tools/job", 0o755, f"#!/bin/sh\n: >{mark}\n")
    shop.do("copy", "/usr/bin/touch", dropped := shop.home / "uploads/2.jpg")
    for words in (("run", script), ("run", dropped, mark), ("memfd", "/usr/bin/touch", mark)):
        shop.attempt(*words)
        assert not mark.exists(), words


def test_a_known_shell_cannot_run_an_unknown_script(learner):
    mark = learner.home / "log/ran.log"
    learner.do("run", "/bin/sh", "-c", ":").normalize()
    script = learner.file("www/notes.png", text=f": >{mark}\n")
    assert learner.alarm("run", "/bin/sh", script)["method"] == "kill"
    assert not mark.exists()


def test_accept_covers_the_link_that_led_to_a_script(daemon, shop):
    script = shop.file("tools/job.real", 0o755, f"#!/bin/sh\n: >{shop.home}/log/ran.log\n")
    (link := shop.home / "job").symlink_to(script)
    daemon.accept(shop.alarm("run", link)["id"])
    shop.attempt("run", link)
    assert (shop.home / "log/ran.log").exists()


def test_a_learned_link_that_climbs_to_a_secret_is_made_again(learner):
    learner.file("shared/.env")
    learner.do("symlink", "../shared/.env", learner.home / "uploads/1.png").normalize()
    learner.do("symlink", "../shared/.env", learner.home / "uploads/2.png")


def test_in_training_only_what_is_high_at_once_is_refused(learner):
    assert touches(learner)
    learner.do("connect", "127.0.0.1", 4444).do("read", learner.file(".env"))
    learner.do("copy", "/usr/bin/true", dropped := learner.home / "uploads/2.jpg")
    assert learner.alarm("run", dropped)["refused"]


def test_a_dry_run_says_what_it_would_do(daemon, shop):
    daemon.configure(response=REFUSE | {"dry_run": True})
    assert touches(shop)
    event = shop.news()[0]
    assert (event["refused"], event["dry_run"]) == (False, True)
    assert event["method"] == daemon.methods["exec"]
    assert daemon.explain(event["incident"])["incident"]["responses"][0].startswith("Would refuse")
    shop.do("connect", "127.0.0.1", 4444).do("read", shop.file(".env"))
    assert [each["method"] for each in shop.news()] == [
        daemon.methods[action] for action in ("connect", "read")
    ]


@pytest.mark.parametrize("key", ["exe", "service"])
def test_a_rule_spares_a_service_and_what_it_runs(daemon, shop, key):
    daemon.configure(response=REFUSE, programs=[{key: shop.name, "mode": "report"}])
    shop.accept()
    assert touches(shop)
    assert not shop.alarm("connect", "127.0.0.1", 4444)["refused"]


def test_a_start_and_a_reload_are_never_refused(daemon, shop):
    assert shop.attempt("connect", "127.0.0.1", 4444) == errno.EPERM
    shop.process.send_signal(signal.SIGWINCH)
    shop.do("connect", "127.0.0.1", 4444)
    shop.process.end()
    shop.start(**inside(daemon.cgroup)).do("connect", "127.0.0.1", 4444).do("listen", 8001)


def test_a_server_may_always_run_itself(shop):
    shop.do("run", shop.path)


def test_with_follow_no_cgroup_is_touched(own_daemon, new_actor):
    daemon = own_daemon()
    daemon.write_config(response=REFUSE)
    shop = open_shop(daemon.start(), new_actor).normalize()
    assert "cgroup" not in daemon.status()["refusal"].values()
    assert not touches(shop)


def test_refuse_without_footprints_is_called_out(daemon):
    daemon.configure(response=REFUSE, footprints={"enabled": False})
    assert "refuses nothing while footprints are off" in daemon.admin("reload").stderr


@pytest.mark.parametrize("seed", range(1 if IN_GUEST else 4))
def test_the_kernel_refuses_only_what_the_daemon_finds_high(daemon, new_actor, srv, seed):
    """It must also know every sensitive file that the daemon does."""
    chance, sensitive = random.Random(seed), SensitiveFiles(LISTED)
    daemon.configure(response=REFUSE | {"dry_run": True}, footprints={"sensitive": list(LISTED)})
    folders = "app www blue green 41 42 v1.2 cache a3 vendor reports .ssh etc __pycache__"
    names = "a.php b.php c.html d.csv e q1-2026.csv .env key1.pem key2.pem id_rsa id_rsa.pub"
    names += " known_hosts ledger.db .htaccess passwd .bashrc f.log"
    shop = new_actor(daemon).start(**inside(daemon.cgroup)).serve()
    tops = [shop.home] * 4 + [other := srv / f"other{seed}"]

    def steps(count):
        for _ in range(count):
            below = chance.choices(folders.split(), k=chance.randrange(4))
            path = Path(chance.choice(tops), *below, chance.choice(names.split()))
            with contextlib.suppress(OSError):
                yield chance.choice(("read", "write")), shop.file(path)

    for step in steps(60):
        if not sensitive.kind(step[0], str(step[1])) or step[0] == "read":
            shop.do(*step)
    shop.normalize().news()
    events = []
    for step in steps(60 if IN_GUEST else 300):
        shop.do(*step)
        events += shop.news()
    shutil.rmtree(other)
    assert [e["why"] for e in events if e["method"] and e["severity"] != "high"] == []
    high = [each for each in events if each["severity"] == "high"]
    assert [e["why"] for e in high if e["danger"] == "persistence" and not e["method"]] == []
    assert sum(bool(each["method"]) for each in high) > 0.75 * len(high)


def test_a_killed_child_does_not_make_its_parent_anomalous(daemon, learner):
    for _ in range(3):
        learner.accept().accept().do("run_or_complain", "/usr/bin/true")
    learner.normalize().rest().accept().accept()
    learner.attempt("run_or_complain", "/usr/bin/id")
    time.sleep(1.1)
    learner.accept().accept().do("run_or_complain", "/usr/bin/true").rest()
    assert not daemon.events("anomaly", pid=learner.pid)
    learner.attempt("run_or_complain", "/nonexistent")
    assert daemon.event("anomaly", pid=learner.pid)
