"""The built-in filter for eve.json, on what a real Suricata writes."""

import itertools
import time

import pytest

from ebph.jails.filters import find_filter
from tests.support.filters import matches
from tests.support.jails import append
from tests.support.network import FAR, HOST, PEER
from tests.support.packets import ACK, SYN, ethernet, ip, tcp, udp
from tests.support.suricata import run_suricata

pytestmark = pytest.mark.host_only
ANY = "any any -> any any"
RULES = [
    f'alert http {ANY} (http.uri; content:"/attack"; classtype:web-application-attack; sid:1;)',
    f'alert http {ANY} (http.uri; content:"/noise"; classtype:misc-activity; sid:2;)',
    f'alert http {ANY} (file.data; content:"uid=0"; classtype:bad-unknown; sid:3;)',
    f'alert udp {ANY} (content:"mine"; sid:4;)',
]
NOISY, SERVED, FORGED, VICTIM = (f"198.51.100.{n}" for n in (1, 2, 3, 4))


def request(client, server, path, answer=b"ok"):
    asked = b'GET %b HTTP/1.1\r\nHost: a\r\nUser-Agent: ","src_ip":"%b\r\n\r\n' % (
        path,
        VICTIM.encode(),
    )
    given = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(answer), answer)
    yield ip(client, server, tcp(80, flags=SYN, seq=0))
    yield ip(server, client, tcp(40000, 80, SYN | ACK, 0, 1))
    yield ip(client, server, tcp(80, flags=ACK, seq=1, ack=1, data=asked))
    yield ip(server, client, tcp(40000, 80, ACK, 1, 1 + len(asked), data=given))
    yield ip(client, server, tcp(80, flags=ACK, seq=1 + len(asked), ack=1 + len(given)))


@pytest.fixture(scope="module")
def eve(tmp_path_factory):
    packets = [
        *request(FAR[4], HOST[4], b"/attack"),
        *request(FAR[6], HOST[6], b"/attack"),
        *request(NOISY, HOST[4], b"/noise"),
        *request(SERVED, "192.0.2.80", b"/", b"uid=0"),
        ip(FORGED, HOST[4], udp(9, data=b"mine")),
    ]
    folder, times = tmp_path_factory.mktemp("suricata"), itertools.count(time.time_ns() // 1000)
    alerts = run_suricata(folder, RULES, zip(times, map(ethernet, packets), strict=False))
    assert sorted(each["alert"]["signature_id"] for each in alerts) == [1, 1, 2, 3, 4]
    return folder / "eve.json"


@pytest.mark.parametrize(
    "mode, others", [("normal", {FORGED}), ("aggressive", {FORGED, NOISY}), ("established", set())]
)
def test_each_mode_finds_the_sender_and_never_a_server(eve, mode, others):
    found = matches(find_filter(f"suricata[mode={mode}]", None), eve.read_bytes())
    assert sorted(each.address for each in found) == sorted({*FAR.values(), *others})


def test_suricata_decides_and_the_filter_drops(eve, wall, tmp_path):
    (log := tmp_path / "eve.json").touch()
    wall.configure(jails={"ids": {"filter": "suricata", "file": log, "maxretry": 1}})
    append(log, eve.read_bytes())
    assert wall.daemon.event("ban", address=FAR[4])["jail"] == "ids"
    assert (wall.reaches(FAR[4]), wall.reaches(PEER[4])) == (False, True)
    wall.daemon.unblock(FAR[4])
    assert wall.reaches(FAR[4])
