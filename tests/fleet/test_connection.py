"""A host never waits on the fleet, and loses nothing while it is away."""

import json
import shutil
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest

from ebph.client import RequestError
from ebph.fleet.streams import STREAMS
from tests.support.harness import PATIENCE, wait_for
from tests.support.lan import SERVER_PROGRAMS

pytestmark = pytest.mark.host_only
LONG = 4 * PATIENCE  # An election takes the servers some seconds.
QUICK = {"silent_after": "3s"}


def high_titles(host):
    try:
        rows = host.fleet_incidents(severity="high")
    except RequestError:
        return None
    return sorted((each["name"], row["title"]) for row in rows for each in row["hosts"])


@pytest.mark.parametrize("release", SERVER_PROGRAMS)
def test_killing_the_leader_or_cutting_a_host_off_loses_nothing(fleet, shop, release):
    one, two = fleet.start_servers(3, release).join("one", "two", profiling=True)
    server, addresses = (
        one.serve(shop).serve().normalize(),
        [f"198.18.0.{n}" for n in range(1, 121)],
    )
    leader = fleet.servers.leader("EBPH_BANS")
    for number, address in enumerate(addresses[:60]):
        one.fail(address)
        time.sleep(0.01)
        if number == 30:
            fleet.servers.kill(leader)
            alerts = [server.alarm("read", shop.file(".ssh/id_rsa"))]
    wait_for(lambda: len(two.banned()) == 60, "the bans", LONG)

    fleet.lan.set_plugged(one.network, False)
    one.fail(*addresses[60:])
    two.fail("198.19.0.1")
    wait_for(lambda: len(one.lists()) == 120)
    one.unblock(addresses[0])
    alerts.append(server.rest().accept().alarm("run", "/usr/bin/id"))
    time.sleep(2.2)  # Incidents are saved every two seconds.
    one.crash()
    one.run()
    assert one.link()["backlog"] == 62  # The jail and the command each send the unban.
    fleet.lan.set_plugged(one.network, True)

    one.awaits_ban("198.19.0.1", LONG)
    wait_for(lambda: two.banned().keys() == set(addresses[1:]), "the backlog", LONG)
    assert not two.is_reached_by(addresses[-1])
    assert Counter(each["address"] for each in two.events("ban", origin="one")) == Counter(
        addresses
    )
    wanted = sorted(("one", each["why"]) for each in alerts)
    wait_for(lambda: high_titles(two) == wanted, "the incidents", LONG)


def test_a_silent_host_raises_an_alert_on_the_others_but_an_outage_does_not(fleet):
    one, two, three = hosts = fleet.start_servers().join("one", "two", "three", fleet=QUICK)
    fleet.servers.kill()
    one.fail("198.18.0.1")
    wait_for(lambda: one.why("198.18.0.1")["entries"])
    assert not one.is_reached_by("198.18.0.1")
    assert "waits in the backlog" in one.admin("block", "198.18.0.2", "--fleet").stderr
    assert "out of reach" in one.admin("fleet", "hosts", check=False).stderr
    assert "out of reach" in one.admin("status").stderr
    assert "refused" in one.event("fleet_link", server=None)["problem"].lower()
    fleet.servers.start()
    two.awaits_ban("198.18.0.2")

    three.stop()
    two.crash()
    alerts = {name: one.event("host_silent", name=name) for name in ("two", "three")}
    assert [(each["severity"], each["stopped"]) for each in alerts.values()] == [
        ("high", False),
        ("high", True),
    ]
    assert len(one.incidents(severity="high")) == 2
    assert [row["state"] for row in one.fleet_hosts()] == ["up", "stopped", "silent"]

    one.run("restart").joined()
    two.run()
    one.event("host_back", name="two")
    one.fleet_forget("three", credentials=fleet.servers.administrator)
    assert [row["name"] for row in two.fleet_hosts()] == ["one", "two"]
    assert [len(host.events("host_silent")) for host in hosts] == [2, 0, 0]
    two.stop()
    wait_for(lambda: len(one.incidents(severity="high")) == 3)


def test_servers_that_lost_their_data_are_read_from_the_start(fleet):
    one, two = fleet.start_servers().join("one", "two")
    for number in range(1, 6):
        one.fail(f"198.18.0.{number}")
        two.awaits_ban(f"198.18.0.{number}")
    fleet.servers.kill()
    shutil.rmtree(next(fleet.servers.folder.glob("servers/*/data")))
    one.fail("198.18.0.6")
    fleet.servers.start()
    two.awaits_ban("198.18.0.6")
    assert len(two.banned()) == 6


def test_a_clone_of_a_host_loses_no_ban(fleet):
    one, two = fleet.start_servers().join("one", "two")
    one.stop()
    clone = fleet.add("clone").write_settings()
    shutil.copytree(one.paths.state, clone.paths.state)
    for number, host in enumerate((one, clone), 1):
        host.run().joined().fail(f"198.18.0.{number}")
        assert two.awaits_ban(f"198.18.0.{number}")["origin"] == host.name


@pytest.fixture
def plain(fleet, spawn, tmp_path):
    """Two hosts that share a loopback with a server that has no configuration."""
    one, two = fleet.add("one"), fleet.add("two")
    two.network = one.network
    with one.network.entered():
        spawn(
            SERVER_PROGRAMS["debian12"],
            "-js",
            "-a",
            "127.0.0.1",
            "-sd",
            tmp_path,
            "-l",
            tmp_path / "log",
        )
    for host, interfaces in ((one, ["wan0"]), (two, [])):
        settings = {"servers": ["nats://127.0.0.1:4222"], "name": host.name}
        host.write_settings(fleet=settings, firewall={"interfaces": interfaces}).run().joined()
    return one, two


def speak(host, text):
    """Sends raw protocol to the plain server, and waits until that has been dealt with."""
    with host.network.socket("127.0.0.1", 1) as client, client.makefile("rb") as answers:
        client.connect(("127.0.0.1", 4222))
        client.sendall(b'CONNECT {"headers": true, "verbose": false}\r\n' + text + b"PING\r\n")
        while answers.readline() != b"PONG\r\n":
            pass


def publication(subject, body, headers=b""):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    sizes = f"{len(headers)} {len(headers + data)}" if headers else len(data)
    return f"{'H' * bool(headers)}PUB {subject} {sizes}\r\n".encode() + headers + data + b"\r\n"


def batch(address, **fields):
    ban = {"address": address, "reason": "x", "added": time.time(), "expires": None} | fields
    return {"type": "bans", "version": 1, "sender": "x", "bans": [ban]}


def test_a_plain_server_just_works_and_bad_messages_are_counted(plain):
    one, two = plain
    two.admin("block", "198.18.0.0/24", "--fleet")
    assert one.awaits_ban("198.18.0.1")["origin"] == "two"
    assert not one.is_reached_by("198.18.0.1")
    # Without --fleet, an unblock takes back only what this host has asked for.
    one.block("198.18.0.0/24")
    two.admin("unblock", "198.18.0.0/24")
    wait_for(lambda: not one.banned())
    assert not one.is_reached_by("198.18.0.1")
    two.admin("unblock", "198.18.0.0/24", "--fleet")
    one.awaits_unban("198.18.0.1")

    hostile = "\x1b[2J\n'\"<b>"
    subject, malformed = (
        "ebph.bans.month.bad",
        [b"", b"\xff", b"[" * 9000, b"{}", b'{"version": 1}'],
    )
    malformed += [batch(each) for each in ("0.0.0.0/0", "198.18.0.0/24", "::/48", "2001::/16", "x")]
    malformed += [batch("198.19.0.1", ports=[[9, 1]]), batch("198.19.0.1", expires=-1)]
    messages = [publication(subject, each) for each in malformed]
    messages += [
        publication(subject, batch("198.19.0.1") | {"version": 2}),
        publication(subject, batch("198.19.0.1") | {"padding": "x" * (16 << 10)}),
        publication("ebph.orders.training.x", {"type": "bans", "version": 1}),
        publication(subject, batch("198.19.0.2"), b"NATS/1.0\r\nStatus: 409\r\n\r\n"),
        publication(subject, batch("198.19.0.3"), b"NATS/1.0 \xff\xff\xff \xff\r\n\r\n"),
        publication(subject, batch("198.19.0.4"), b"N"),
        publication(subject, batch("198.19.0.5", reason=hostile, later_field=1)),
    ]
    speak(one, b"".join(messages))
    assert one.awaits_ban("198.19.0.5")["expires"]
    assert one.banned().keys() == {f"198.19.0.{n}" for n in (2, 3, 4, 5)}
    wait_for(lambda: one.link()["lost_fleet_malformed"] == len(malformed) + 1)
    assert (one.link()["lost_fleet_newer"], one.link()["lost_fleet_oversized"]) == (1, 1)
    assert "\x1b" not in one.admin("lists").stdout + one.paths.log.read_text()
    assert "Malformed messages" in one.admin("status").stdout

    # No host can use up the sets of ports that all share.
    for port in range(1, 41):
        speak(one, publication(subject, batch(f"198.19.1.{port}", ports=[[port, port]])))
    speak(one, publication("ebph.bans.day.good", batch("198.19.2.1", ports=[[90, 99], [95, 100]])))
    one.awaits_ban("198.19.2.1")
    assert [one.is_reached_by("198.19.2.1", port) for port in (89, 90, 97, 100, 101)] == [
        1,
        0,
        0,
        0,
        1,
    ]
    assert one.link()["lost_fleet_bans"] == 33


def test_tls_is_required_and_verified(plain, fleet):
    one, two = plain
    with pytest.raises(RequestError, match="needs TLS"):
        one.set("fleet.servers", ["nats://10.79.0.201:4222"])
    one.set("fleet.servers", ["tls://127.0.0.1:4222"])
    wait_for(lambda: "does not offer TLS" in (one.link()["problem"] or ""))
    two.set("fleet.servers", fleet.start_servers().servers.urls)
    wait_for(lambda: "certificate" in (two.link()["problem"] or ""))
    with pytest.raises(RequestError, match=r"fleet.name is two, but .* is the credential of other"):
        two.set("fleet.credentials", str(fleet.servers.credentials("other")[0]))
    two.set("fleet.credentials", str(fleet.servers.credentials("two")[0]))
    two.joined()


def test_a_stream_that_could_forge_messages_is_not_used(fleet):
    servers = fleet.start_servers().servers
    config = STREAMS[1].config(1) | {"republish": {"src": ">", "dest": "ebph.orders.>"}}
    host = fleet.add("one").write_settings(fleet={"servers": ["tls://10.79.0.201:9"]}).run()
    assert "error" not in servers.api("STREAM.CREATE.EBPH_BANS", **config)
    host.change()
    wait_for(lambda: "is not as ebpH makes it" in (host.link()["problem"] or ""))


def test_a_copied_credential_is_named(fleet):
    (one,) = fleet.start_servers().join("one")
    twin = fleet.add("twin").write_settings(fleet={"credentials": one.credentials}).run()
    wait_for(lambda: any("another host" in str(each.link()["warnings"]) for each in (one, twin)))


def test_a_lost_credential_does_not_stop_the_daemon(fleet):
    host = fleet.start_servers().add("one")
    host.write_settings(fleet={"credentials": fleet.folder / "later.creds"}).run()
    wait_for(lambda: "later.creds: No such file" in (host.link()["problem"] or ""))
    shutil.copy(host.credentials, fleet.folder / "later.creds")
    assert host.joined().link()["name"] == "one"


def test_one_host_imports_none_of_it(ebph):
    script = "import sys, ebph.daemon.service, ebph._cli.admin; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"nats", "nkeys", "nacl", "ebph.fleet.member"} & set(loaded)
    assert ebph.status()["fleet"] is None
    assert "nacl" not in Path(f"/proc/{ebph.pid}/maps").read_text()
    assert not (ebph.paths.state / "fleet.sqlite").exists()
