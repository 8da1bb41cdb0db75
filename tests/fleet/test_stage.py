"""The kernel's part of other hosts' bans, from a saved file and with no server."""

import time

from ebph._addresses import parse_span
from ebph.bans import keys
from ebph.fleet.ban_table import EVERYTHING, RemoteBan
from ebph.fleet.store import FleetStore
from tests.support.network import FAR, PEER


def test_saved_bans_drop_by_address_prefix_and_port(site):
    store, now = FleetStore(site.daemon.paths.state / "fleet.sqlite", print), time.time()
    store.open()
    with store.transaction() as database:
        for address, scope, seconds in (
            (PEER[4], "[[17],[[5000,5001]]]", 3600),
            ("198.51.100.0/24", EVERYTHING, 3600),
            ("2001:db8:5::/64", EVERYTHING, 3600),
            (PEER[6], EVERYTHING, -1),
        ):
            key = keys.of_prefix(parse_span(address))
            ban = RemoteBan(key, "other", False, "", scope, "", now - 2, now + seconds)
            database.execute("INSERT INTO bans VALUES (?,?,?,?,?,?,?,?)", ban)
    site.start(
        fleet={"servers": ["nats://127.0.0.1:9"], "name": "here"},
        jails={"ssh": {"filter": "sshd", "file": "/none"}},
    )
    assert [site.reaches(PEER[4], port) for port in (4999, 5000, 5001, 5002)] == [1, 0, 0, 1]
    assert site.reaches(PEER[4], 5000, "tcp")
    assert not site.reaches(FAR[4]) and not site.reaches(FAR[6])
    assert site.reaches(PEER[6])
    assert site.status()["dropped"]["ban"] >= 4
