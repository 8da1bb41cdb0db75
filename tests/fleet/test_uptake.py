"""Published training and acceptances reach other hosts, also those that come later."""

import json
import shutil
from pathlib import Path

import pytest

from ebph.client import RequestError
from tests.support.harness import NUMBERS, UNUSED_CALLS, inside, pairs_in, wait_for

pytestmark = pytest.mark.host_only
A, B = UNUSED_CALLS[:2]


def has_published(host, *names):
    wait_for(lambda: host.link()["published"] == list(names), "the published training")
    return host


def test_a_new_host_reports_a_misuse_with_no_training_of_its_own(fleet, shop):
    one, two = fleet.start_servers().join("one", "two", profiling=True)
    credentials = ("--credentials", fleet.servers.administrator)
    page, key = shop.file("www/index.html"), shop.file(".ssh/id_rsa")
    first = one.serve(shop).serve().do("run", "/usr/bin/true").do("call", NUMBERS[A]).normalize()
    first.alarm("read", key)
    # The second host has its own habits, and was broken into while it was training.
    second = two.serve(shop).serve().do("read", page).do("read", key).do("call", NUMBERS[B])
    second.normalize()

    refused = one.admin("fleet", "publish", "--service", shop.name, check=False)
    assert "only an administrator's credential can publish training" in refused.stderr
    missing = one.admin(
        "fleet", "publish", "--service", "none", "--from", "two", *credentials, check=False
    )
    assert "on two: no service is known as none" in missing.stderr
    absent = one.admin(
        "fleet", "publish", "--service", "shop", "--from", "six", *credentials, check=False
    )
    assert "the host six does not answer" in absent.stderr
    done = one.admin(
        "fleet", "publish", "--service", "shop", "--from", "one,two", *credentials, "--json"
    )
    assert json.loads(done.stdout)["status"] == "normal"

    (new,) = fleet.join("new", profiling=True)
    has_published(new, shop.name)
    assert new.services() == new.profiles() == []
    # Nothing waits for the daemon between the service's start and its misuse.
    third = new.serve(shop).do("listen", 8000).accept().do("read", key)
    assert new.event("new_access", target=str(key))["severity"] == "high"
    assert third.row()["status"] == "normal"
    assert third.verdicts("read", page) == third.verdicts("run", "/usr/bin/true") == []
    third.alarm("run", "/usr/bin/id")
    wait_for(lambda: new.profile(shop.path)["status"] == "normal")
    assert {A, B} <= {call for call, _, _ in pairs_in(new.profile(shop.path), "test")}
    assert new.event("fleet_training")["origin"] == "one"
    # A host that was running it already takes it up too.
    assert first.verdicts("read", page) == []

    new.reset(service=shop.name)
    new.run("restart").joined()
    one.fleet_publish("shop", withdraw=True, credentials=fleet.servers.administrator)
    has_published(new)
    assert (third.row()["status"], len(new.events("fleet_training"))) == ("training", 1)


def start_in_container(host, shop, name, *arguments):
    """Each host has its own copy of the image, with other inodes."""
    root = shop.home / f"{host.name}-{name[:8]}"
    shop.file(f"{root.name}/etc/shadow")
    shop.file(f"{root.name}/srv/index.html")
    for program in ("shop", "helper"):
        shutil.copy(shop.path, root / program)
    wrapper = ["unshare", "--pid", "--fork", "--kill-child", "--mount", f"--root={root}"]
    options = inside(host.cgroup / f"docker-{name}.scope")
    actor = host.serve(shop, command=[*wrapper, "/shop", *arguments], **options).do("chdir", "/")
    actor.pid = int(Path(f"/proc/{actor.pid}/task/{actor.pid}/children").read_text())
    actor.name = wait_for(actor.row)["name"]
    return actor


def test_a_container_takes_up_its_training_under_another_id(fleet, shop):
    one, two = fleet.start_servers().join("one", "two", profiling=True)
    first = start_in_container(one, shop, "a" * 64).serve().do("read", "/srv/index.html")
    first.do("fork").do("become", "/helper").do("call", NUMBERS[A]).do("exit").normalize()
    one.fleet_publish(first.name, credentials=fleet.servers.administrator)
    has_published(two, first.name)

    second = start_in_container(two, shop, "b" * 64).serve()
    assert second.name != first.name
    assert second.verdicts("read", "/srv/index.html") == []
    second.do("fork").do("become", "/helper").do("exit")

    def statuses():
        return {row["exe"]: row["status"] for row in two.profiles() if row["root"] != "host"}

    wait_for(lambda: statuses() == {"/shop": "normal", "/helper": "normal"})
    assert two.events(severity="high") == []
    for each in (first, second):
        each.rest().alarm("read", "/etc/shadow")
    rows = wait_for(lambda: [r for r in one.fleet_incidents(severity="high") if r["count"] == 2])
    assert [each["name"] for each in rows[0]["hosts"]] == ["one", "two"]

    other = start_in_container(two, shop, "c" * 64, "with-other-arguments")
    assert other.row()["status"] == "training"
    for each in (first, second, other):
        each.process.finish()


def test_a_false_alarm_on_many_hosts_is_one_line_and_is_accepted_once(fleet, shop):
    hosts = desk, one, two = fleet.start_servers().join("desk", "one", "two", profiling=True)
    credentials, key = fleet.servers.administrator, shop.file(".ssh/id_rsa")
    first, second = (
        host.serve(shop).serve().do("read", "/etc/hostname").normalize() for host in (one, two)
    )
    for each in (first, second):
        each.alarm("read", key)
    second.rest().accept().alarm("run", "/usr/bin/id")

    def high():
        return {
            tuple(h["name"] for h in r["hosts"]): r for r in desk.fleet_incidents(severity="high")
        }

    wait_for(lambda: high().keys() == {("one", "two"), ("two",)})
    row = high()["one", "two"]
    assert str(key) in row["title"]
    assert (
        sum(str(key) in line for line in desk.admin("fleet", "incidents").stdout.splitlines()) == 1
    )
    with pytest.raises(RequestError, match="only an administrator's credential"):
        one.accept(row["id"], fleet=True)

    said = desk.admin("accept", row["id"], "--fleet", "--credentials", credentials).stdout
    assert f"{shop.name} may read {key}" in said
    wait_for(lambda: high()["one", "two"]["accepted"])
    assert not high()["two",]["accepted"]
    assert first.verdicts("read", key) == second.verdicts("read", key) == []
    later = desk.serve(shop).serve().normalize()
    assert later.verdicts("read", key) == []

    desk.accept(row["id"], undo=True, fleet=True, credentials=credentials)
    for host in hosts:
        host.event("fleet_accept", undo=True)
    for each in (first, second, later):
        each.alarm("read", key)


def test_accepted_pairs_reach_other_hosts(fleet, program):
    hosts = one, two = fleet.start_servers().join("one", "two", profiling=True)
    for host in hosts:
        program.run(A, **inside(host.cgroup))
        host.normalize(exe=program)
    program.run(A, B, **inside(one.cgroup))
    alert = one.event("anomaly", exe=program)
    result = one.accept(alert["id"], fleet=True, credentials=fleet.servers.administrator)
    assert B in result["taught"][0]
    two.event("fleet_accept", accepted=alert["id"])
    assert two.pairs(program, "test") == one.pairs(program, "test")
    program.run(A, B, **inside(two.cgroup))
    assert two.profile(program)["anomalies"] == 0

    one.accept(alert["id"], undo=True, fleet=True, credentials=fleet.servers.administrator)
    two.event("fleet_accept", undo=True)
    program.run(A, B, **inside(two.cgroup))
    two.event("anomaly", exe=program)
