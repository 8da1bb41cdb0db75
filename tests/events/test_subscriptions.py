"""Clients that subscribe to events on the socket."""

import json
import socket

import pytest

from ebph.client import RequestError
from tests.support.alerts import make_noise
from tests.support.harness import PATIENCE, UNUSED_CALLS

pytestmark = pytest.mark.host_only
B = UNUSED_CALLS[1]


def test_subscribers_get_their_events_and_a_slow_one_is_told_what_it_lost(ebph, alarm):
    with (
        ebph.subscribe(severity="high", timeout=PATIENCE) as severe,
        ebph.subscribe(types=["command"], timeout=0.3) as slow,
    ):
        alarm([B])
        assert alarm() == next(severe)
        make_noise(ebph, 600)
        received = 0
        with pytest.raises(TimeoutError):
            for _ in slow:
                received += 1
        ebph.save()
        assert next(slow)["command"] == "save"
        assert (received + slow.lost, slow.lost > 0) == (600, True)
        assert ebph.status()["lost_notifications"] == slow.lost
    with pytest.raises(RequestError, match="low or high"):
        ebph.subscribe(severity="severe")


def test_a_subscription_outlives_its_sending_side_and_ends_with_the_daemon(own_daemon):
    ebph = own_daemon().start()
    with socket.socket(socket.AF_UNIX) as raw, ebph.subscribe(timeout=PATIENCE) as events:
        raw.settimeout(PATIENCE)
        raw.connect(str(ebph.paths.socket))
        raw.send(b'{"jsonrpc": "2.0", "id": 1, "method": "subscribe"}\n')
        raw.shutdown(socket.SHUT_WR)
        lines = raw.makefile("rb")
        assert json.loads(lines.readline())["result"] == {"subscribed": True}
        ebph.save()
        notification = json.loads(lines.readline())
        assert (notification["method"], notification["params"]["command"]) == ("event", "save")
        ebph.stop()
        assert notification["params"] in list(events)
