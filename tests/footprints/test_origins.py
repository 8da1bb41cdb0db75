"""What a service is: a unit, a container or a listener, with all that it starts."""

import shutil
from pathlib import Path

import pytest

from tests.support.harness import inside, wait_for


def service_of(daemon, pid):
    return next((row for row in daemon.services() if pid in row["pids"]), None)


def in_unit(actor, cgroup, name):
    actor.name = name
    actor.start(**inside(cgroup / name))
    wait_for(actor.row, "the unit")
    return actor


def test_a_process_that_does_not_listen_is_no_service(actor):
    actor.start().do("read", actor.file(".ssh/id_rsa")).do("run", "/bin/true")
    assert actor.row() is None


def test_a_unit_is_a_service_without_listening(actor, cgroup):
    in_unit(actor, cgroup, "worker.service").do("read", actor.file("queue/job")).normalize()
    assert actor.row()["kind"] == "unit"
    event = actor.alarm("run", "/usr/bin/id")
    assert event["why"].startswith("worker.service ran /usr/bin/id, which it never has")
    for target in (
        {"unit": "worker"},
        {"service": "worker"},
        {"pid": actor.pid},
        {"exe": actor.path},
    ):
        assert actor.daemon.footprint(**target)["name"] == "worker.service"


def test_a_unit_cannot_leave_its_footprint_by_a_cgroup_of_its_own(actor, cgroup):
    in_unit(actor, cgroup, "outer.service").normalize()
    (inner := cgroup / "outer.service/inner.service").mkdir()
    (inner / "cgroup.procs").write_text(str(actor.pid))
    actor.alarm("run", "/usr/bin/id")


def test_a_process_that_is_moved_into_a_unit_joins_it(actor, cgroup):
    actor.start().do("accounts")
    (unit := cgroup / "late.service").mkdir()
    (unit / "cgroup.procs").write_text(str(actor.pid))
    assert wait_for(actor.row, "the move")["name"] == "late.service"


def test_a_listener_is_the_same_service_from_its_next_start(shop):
    shop.process.finish()
    shop.start().serve()
    assert (shop.row()["name"], shop.row()["status"]) == (shop.name, "normal")
    assert shop.verdicts("read", shop.home / "www/index.html") == []
    shop.alarm("run", "/usr/bin/id")


def test_an_interpreter_is_told_apart_by_its_script(actor, spawn):
    perl = "use Socket; socket(S, PF_INET, SOCK_STREAM, 0); listen(S, 1); <STDIN>"
    for name in ("a/one.pl", "a/two.pl", "b/one.pl"):
        script = actor.file(name, text=perl)
        with actor.network.entered():
            process = spawn("perl", "-w", script.name, cwd=script.parent)
        row = wait_for(lambda pid=process.pid: service_of(actor.daemon, pid), "the script")
        assert row["name"] == str(actor.home / name)


def test_su_does_not_take_a_service_out_of_its_footprint(actor):
    page, key = actor.file("www/index.html"), actor.file(".ssh/id_rsa")
    actor.start().serve().do("run", shutil.which("su"), "-c", f"cat {page}").normalize()
    assert ("read", str(key), "high") in actor.verdicts(
        "run", shutil.which("su"), "-c", f"cat {key}"
    )


def test_running_services_are_adopted_with_what_they_have_open(own_daemon, new_actor, cgroup):
    daemon = own_daemon()
    listener, unit = new_actor(daemon), new_actor(daemon)
    with listener.file("log/out.log").open("a") as log:
        listener.start(stderr=log).do("listen", 8000)
    unit.start(**inside(cgroup / "early.service")).do("accounts")
    unit.name = "early.service"
    daemon.start()
    assert listener.known("listen") == {"tcp 127.0.0.1:8000"}
    assert listener.known("write") == {f"{listener.home}/log/*.log"}
    for actor in (listener, unit):
        actor.normalize().alarm("run", "/usr/bin/id")


def test_a_server_below_a_supervisor_is_adopted_as_itself(own_daemon, new_actor):
    daemon = own_daemon()
    shop = new_actor(daemon)
    server, shop.path = shop.path, shutil.copy(shop.path, shop.home / "bin/supervisord")
    shop.start().do("listen", 9001).do("fork").do("become", server).do("listen", 8000)
    daemon.start()
    assert [row["name"] for row in daemon.services()] == [str(server)]
    shop.normalize().alarm("run", "/usr/bin/id")


def test_a_rule_can_ignore_a_service(shop):
    shop.daemon.configure(programs=[{"service": f"{shop.home}/*", "mode": "ignore"}])
    key = shop.file(".ssh/id_rsa")
    assert shop.verdicts("read", key) == []
    assert shop.row() is None
    shop.daemon.configure()
    shop.alarm("read", key)


def test_another_persons_copy_of_a_listener_is_another_service(shop):
    first = shop.row()
    shop.start(user=1234).listen(8001)
    assert shop.row()["name"].startswith(f"{first['name']}#")
    assert shop.row()["status"] == "training"


@pytest.fixture
def boxed(actor, cgroup):
    """An actor that starts as the first process of a container named shop-1."""
    shutil.copy(actor.path, actor.home / "bin/server")

    def start():
        wrapper = ["unshare", "--pid", "--fork", "--kill-child", "--mount", f"--root={actor.home}"]
        actor.start(command=[*wrapper, "/bin/shop"], **inside(cgroup / "shop-1"))
        actor.do("chdir", "/")
        actor.name = "shop-1"
        actor.pid = int(Path(f"/proc/{actor.pid}/task/{actor.pid}/children").read_text())
        return actor

    yield start
    actor.process.finish()


def test_a_container_is_the_same_service_when_it_is_adopted_or_started_again(boxed):
    shop = boxed().do("become", "/bin/server").serve().normalize()
    assert (shop.row()["kind"], shop.row()["container"]) == ("container", "shop-1")
    shop.daemon.off()
    shop.daemon.on()
    assert (shop.row()["name"], shop.row()["status"]) == ("shop-1", "normal")
    shop.process.finish()
    boxed().do("become", "/bin/server").serve()
    assert shop.file("etc/shadow").exists()
    event = shop.alarm("read", "/etc/shadow")
    assert (event["target"], event["container"]) == ("/etc/shadow", "shop-1")


@pytest.mark.parametrize("field", ["container", "service", "user"])
def test_a_rule_names_a_container_a_service_or_a_user(boxed, program, field):
    value = "nobody" if field == "user" else "shop-*"
    shop, other = boxed().serve(), program.start("pause").paused()
    shop.daemon.configure(programs=[{field: value, "mode": "report"}])
    if field == "user":
        assert shop.do("chdir", "/").daemon.process(shop.pid)["mode"] == "respond"
    shop.do("setuid", 65534)
    assert shop.do("chdir", "/").daemon.process(shop.pid)["mode"] == "report"
    assert shop.daemon.process(other.pid)["mode"] == "respond"
