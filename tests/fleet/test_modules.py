"""A module that one host has and another only names."""

import contextlib
import gzip
import hashlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ebph.client import Error
from ebph.fleet import messages
from ebph.fleet.messages import SharedModule, Unreadable
from ebph.fleet.modules import _unpack
from tests.support.harness import wait_for

pytestmark = pytest.mark.host_only
TEXT = b'def inspect(packet):\n    return "drop" if packet.payload == b"evil" else None\n'
DIGEST = hashlib.sha256(TEXT).hexdigest()


def naming(host):
    module = {"sid": 9, "file": host.paths.root / "m.py", "sha256": DIGEST, "proto": "udp"}
    return {"signatures": {"modules": [module | {"inline": True}], "inline_timeout": "15s"}}


def test_a_missing_module_is_fetched_past_a_false_copy_and_kept(fleet):
    one, two = fleet.start_servers().join("one", "two")
    false = messages.encode(SharedModule(gzip.compress(b"def inspect(packet): pass")))
    subject = f"ebph.modules.{DIGEST}.three"
    fleet.servers.talk(lambda client: client.request(subject, false))

    (warning,) = two.write_settings(**naming(two)).call("reload")["warnings"]
    assert "m.py is missing, and the fleet has not supplied it yet" in warning
    wait_for(lambda: two.link()["lost_fleet_malformed"], "the false copy")
    assert two.signatures() == []

    (one.paths.root / "m.py").write_bytes(TEXT)
    one.change(**naming(one))
    wait_for(two.signatures, "the module")
    assert two.status()["firewall"]["warnings"] == []
    receiver, sender = two.network.socket(two.addresses[4]), fleet.lan.switch.socket("198.18.0.1")
    for payload in (b"evil", b"fine"):
        sender.sendto(payload, receiver.getsockname())
    assert receiver.recv(9) == b"fine"

    two.change(fleet={"servers": []}, **naming(two))
    assert [each["sid"] for each in two.run("restart").signatures()] == [9]
    (two.paths.cache / "modules" / DIGEST).unlink()
    with pytest.raises(Error, match=r"module 9 cannot be loaded: cannot read \S+m\.py"):
        two.reload()


@given(st.binary(max_size=40), st.integers(0, 60))
def test_only_the_module_itself_unpacks(noise, place):
    packed = gzip.compress(TEXT)
    with contextlib.suppress(Unreadable):
        assert _unpack(SharedModule(packed[:place] + noise + packed[place:]), DIGEST) == TEXT
    assert _unpack(SharedModule(packed), DIGEST) == TEXT
