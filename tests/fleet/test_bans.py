"""A ban on one host drops packets on another."""

import json
import time
from datetime import datetime

import pytest

from ebph.client import RequestError
from tests.support.harness import inside, wait_for

pytestmark = pytest.mark.host_only


@pytest.mark.parametrize(
    ("attacker", "banned", "other"),
    [
        ("198.18.1.1", "198.18.1.1", "198.18.1.2"),
        ("2001:db8:1::7", "2001:db8:1::/64", "2001:db8:2::7"),
    ],
)
def test_a_jails_ban_travels_and_so_does_its_unban(pair, attacker, banned, other):
    one, two = pair
    assert two.is_reached_by(attacker)
    one.fail(attacker)
    entry = two.awaits_ban(attacker)
    assert not two.is_reached_by(attacker)
    assert two.is_reached_by(other)
    (own,) = one.why(attacker)["entries"]
    assert (entry["address"], entry["source"], entry["origin"]) == (banned, "fleet", one.name)
    assert (entry["reason"], entry["jail"]) == (own["reason"], "all")
    ends = [datetime.fromisoformat(each["expires"]).timestamp() for each in (entry, own)]
    assert ends[0] == pytest.approx(ends[1], abs=0.01)
    assert entry in two.lists()
    assert f"fleet: {one.name}" in two.admin("why", attacker).stdout
    event = two.event("ban", address=banned)
    assert (event["source"], event["origin"], event["host"]) == ("fleet", one.name, "web-2")

    one.admin("unblock", attacker)
    two.awaits_unban(attacker)
    assert two.is_reached_by(attacker)


def test_a_ban_keeps_its_ports(pair):
    one, two = pair
    one.fail("198.18.2.1", jail="ssh")
    assert two.awaits_ban("198.18.2.1")["ports"] == "tcp+udp/22"
    assert not two.is_reached_by("198.18.2.1", 22)
    assert two.is_reached_by("198.18.2.1", 443)


def test_a_ban_ends_on_time_and_a_dry_run_stays_at_home(pair):
    one, two = pair
    one.change(jail={"dry_run": True})
    one.fail("198.18.3.1")
    assert one.event("ban", address="198.18.3.1")["dry_run"]
    one.change(jail={"bantime": "2s"})
    one.fail("198.18.3.2")
    two.awaits_ban("198.18.3.2")
    assert not two.is_reached_by("198.18.3.2")
    assert "198.18.3.1" not in two.banned()
    two.awaits_unban("198.18.3.2")
    time.sleep(0.05)  # The kernel's clock is coarse.
    assert two.is_reached_by("198.18.3.2")
    one.change()


def test_each_host_spares_what_it_spares(pair):
    one, two = pair
    one.fail("198.18.4.5")
    two.awaits_ban("198.18.4.5")
    firewall = {"never_ban": ["198.18.4.1", "198.18.4.5"], "allow": ["198.18.4.2"]}
    two.change(firewall=firewall, jail={"ignore": ["198.18.4.3"]})
    one.fail(*(f"198.18.4.{n}" for n in (1, 2, 3)), two.addresses[4], "198.18.4.4")
    with pytest.raises(RequestError, match=r"blocks 10\.79\.0\.201, a server of the fleet"):
        one.block("10.79.0.0/24", fleet=True, credentials=one.fleet.servers.administrator)
    one.fail("10.79.0.201")
    bans = [
        {"address": each, "reason": "", "added": time.time(), "expires": None}
        for each in ("10.79.0.254", "10.79.0.201")
    ]
    order = json.dumps({"type": "bans", "version": 1, "sender": "x", "bans": bans}).encode()
    one.fleet.servers.talk(lambda client: client.request("ebph.orders.bans.desk", order))
    two.awaits_ban("198.18.4.4")
    reasons = {
        "198.18.4.1": "in firewall.never_ban",
        "198.18.4.2": "on the allow list",
        "198.18.4.3": "ignored by a jail of this host",
        two.addresses[4]: "an address of this host",
    }
    for address, reason in reasons.items():
        assert two.event("ban_withheld", address=address)["reason"] == f"it is {reason}"
        assert address not in two.banned()
    assert two.event("ban_withheld", address="10.79.0.201")["reason"].endswith("of the fleet")
    assert two.event("ban_withheld", address="10.79.0.254")["reason"].endswith("of this host")
    assert two.is_reached_by("198.18.4.5")
    assert "10.79.0.201" not in [each["address"] for each in one.lists()]
    two.change()


def test_an_address_stays_banned_until_the_last_host_lets_go(pair):
    one, two = pair
    one.fail("198.18.5.1")
    one.block(
        "198.18.5.1", fleet=True, reason="by hand", credentials=one.fleet.servers.administrator
    )
    wait_for(lambda: len(two.why("198.18.5.1")["entries"]) == 2)
    warnings = one.unblock("198.18.5.1")["warnings"]
    assert any("add --fleet" in each for each in warnings)
    wait_for(lambda: len(two.why("198.18.5.1")["entries"]) == 1)
    assert not two.is_reached_by("198.18.5.1")
    # Any host may let anyone back in to itself.
    assert "add --fleet" in two.admin("unblock", "198.18.5.1").stderr
    assert two.is_reached_by("198.18.5.1")


def test_an_administrator_blocks_and_unblocks_on_every_host(pair):
    one, two = pair
    administrator = ("--fleet", "--credentials", one.fleet.servers.administrator)
    refused = one.admin("block", "198.18.6.0/24", "--fleet", check=False)
    assert "only an administrator's credential can block 198.18.6.0/24" in refused.stderr
    assert not one.why("198.18.6.9")["entries"]
    one.admin("block", "198.18.6.0/24", "--reason", "a scanner", *administrator)
    entry = two.awaits_ban("198.18.6.9")
    assert (entry["reason"], entry["expires"], entry["origin"]) == ("a scanner", None, one.name)
    assert not two.is_reached_by("198.18.6.9")
    assert [each["source"] for each in one.why("198.18.6.9")["entries"]] == ["command"]

    one.fail("198.18.7.1")
    two.awaits_ban("198.18.7.1")
    with pytest.raises(RequestError, match="only an administrator's credential"):
        two.unblock("198.18.7.1", fleet=True)
    two.admin("unblock", "198.18.6.0/24", "198.18.7.1", *administrator)
    for host in pair:
        for address in ("198.18.6.9", "198.18.7.1"):
            host.awaits_unban(address)
            assert host.is_reached_by(address)


def test_a_hosts_own_block_is_limited_to_a_month(pair):
    one, two = pair
    assert "for 30 days" in one.admin("block", "198.18.8.1", "--fleet").stderr
    end = datetime.fromisoformat(two.awaits_ban("198.18.8.1")["expires"]).timestamp()
    assert end - time.time() == pytest.approx(30 * 86400, abs=60)
    one.unblock("198.18.8.1")
    two.awaits_unban("198.18.8.1")


def test_a_ban_that_its_origin_no_longer_has_ends_elsewhere_too(pair):
    one, two = pair
    one.block("198.18.10.1", fleet=True)
    two.awaits_ban("198.18.10.1")
    one.block("198.18.10.1", fleet=True, duration="1s")
    two.awaits_unban("198.18.10.1")

    one.fail("198.18.10.2", "2001:db8:10::2")
    two.awaits_ban("2001:db8:10::2")
    one.write_settings(jail={"dry_run": True}).run("restart").joined()
    assert one.unblock("2001:db8:10::2")["missing"]
    two.awaits_unban("2001:db8:10::2")
    one.change()
    assert two.awaits_ban("198.18.10.2")
    one.change(jail={"dry_run": True})
    two.awaits_unban("198.18.10.2")
    one.change()


def test_no_order_is_skipped_when_one_replaces_another(pair):
    one, two = pair
    options = {"credentials": one.fleet.servers.administrator}
    with two.paused():
        for number in range(40):
            one.fleet_revoke(two.name, undo=bool(number % 2), **options)
            one.block(f"198.18.11.{number}", fleet=True, **options)
    wait_for(lambda: sum(each.startswith("198.18.11.") for each in two.banned()) == 40)
    assert len(one.events("fleet_revoke")) == 40


def test_hosts_are_listed(pair):
    one, two = pair
    rows = json.loads(two.admin("fleet", "hosts", "--json").stdout)
    assert [(row["name"], row["state"]) for row in rows] == [(one.name, "up"), (two.name, "up")]
    assert all(time.time() - datetime.fromisoformat(r["last_seen"]).timestamp() < 30 for r in rows)
    assert one.name in two.admin("fleet", "hosts").stdout
    assert f"web-2, at {one.fleet.servers.urls[0]}" in two.admin("status").stdout


def test_bans_outlast_a_restart_with_no_server_and_leaving_ends_them(pair):
    one, two = pair
    one.fail("198.18.9.1")
    two.awaits_ban("198.18.9.1")
    two.write_settings(fleet={"servers": ["tls://10.79.0.202:9"]}).run("restart")
    assert not two.is_reached_by("198.18.9.1")
    two.change(fleet={"servers": []})
    assert two.is_reached_by("198.18.9.1")
    assert two.link() is None
    with pytest.raises(RequestError, match="in no fleet"):
        two.fleet_hosts()
    one.fail("198.18.9.2")
    two.change()
    two.awaits_ban("198.18.9.2")
    assert not two.is_reached_by("198.18.9.1")
    assert len(two.events("ban", address="198.18.9.1")) == 1


def test_a_hosts_bans_are_capped_and_revoked_together(fleet):
    bad, good, other = fleet.start_servers().join(
        "bad", "good", "other", fleet={"max_bans_per_host": 50}
    )
    administrator = fleet.servers.administrator
    bad.fail(*(f"198.18.0.{n}" for n in range(1, 201)))
    wait_for(lambda: good.link()["lost_fleet_bans"] == 150)
    other.fail("198.19.0.1", "198.18.0.1")
    wait_for(lambda: good.link()["bans"] == 52)

    with pytest.raises(RequestError, match="only an administrator's credential"):
        bad.fleet_revoke("other")
    assert good.fleet_revoke("bad", credentials=administrator)["bans"] == 50
    assert good.banned() == {"198.19.0.1": "other", "198.18.0.1": "other"}
    assert not good.is_reached_by("198.18.0.1")
    assert good.is_reached_by("198.18.0.2")
    wait_for(lambda: not other.banned())
    assert [row["name"] for row in other.fleet_hosts() if row["revoked"]] == ["bad"]

    wait_for(lambda: "this host is revoked" in bad.admin("status").stderr)
    received = good.link()["received"]
    bad.fail("198.18.1.1")
    wait_for(lambda: good.link()["received"] > received)
    good.fleet_revoke("bad", undo=True, credentials=administrator)
    bad.fail("198.18.1.2")
    (new,) = fleet.join("new")
    for host in (good, new):
        host.awaits_ban("198.18.1.2")
        wait_for(lambda host=host: host.link()["bans"] == 3)
        assert host.banned().keys() == {"198.19.0.1", "198.18.0.1", "198.18.1.2"}


def test_a_new_host_catches_up_on_bans_of_every_length(fleet):
    (one,) = fleet.start_servers().join("one")
    for number, length in enumerate(("10m", "5h", "9d", "forever")):
        one.change(jail={"bantime": length})
        one.fail(*(f"198.18.{number}.{n}" for n in range(1, 251)))
        wait_for(lambda number=number: one.link()["sent"] == 250 * (number + 1))
    one.unblock("198.18.0.1", "198.18.2.1")
    one.fail("198.18.2.1", jail="ssh")
    one.block("198.19.0.9", fleet=True)
    one.block("198.19.0.9", fleet=True, duration="30m")
    wait_for(lambda: one.link()["sent"] == 1009)
    (new,) = fleet.join("new")
    wait_for(lambda: new.link()["received"] >= 1009)
    one.fail("198.19.0.1")
    new.awaits_ban("198.19.0.1")
    assert new.banned().keys() == {row["address"] for row in one.lists()}
    assert new.is_reached_by("198.18.0.1")
    assert [each["jail"] for each in new.why("198.18.2.1")["entries"]] == ["ssh"]
    assert new.event("fleet_ban_summary")["count"] > 0


def test_the_ban_of_a_peer_travels(fleet, new_program, tmp_path):
    one, two = fleet.start_servers().join("one", "two", profiling=True, response={"ban_peer": "5m"})
    listener, program = one.network.listen(one.addresses[4]), new_program(kind="tcp_server")
    options = {"pass_fds": [listener.fileno()]} | inside(one.cgroup)
    program.start("fork", listener.fileno(), tmp_path / "shell-ran", **options)

    def ask(request, source):
        with fleet.lan.switch.socket(source, listener.type) as client:
            client.connect(listener.getsockname())
            client.send(request)
            assert (client.recv(1), client.recv(1)) == (b".", b"")

    for _ in range(12):
        ask(b"h", "198.18.0.8")
    one.normalize(exe=program)
    ask(b"s", "198.18.0.9")
    assert "the peer behind" in two.awaits_ban("198.18.0.9")["reason"]
    assert not two.is_reached_by("198.18.0.9")
    one.unblock("198.18.0.9")
    two.awaits_unban("198.18.0.9")
