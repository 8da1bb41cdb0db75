"""The queue of automatic bans, in front of the real firewall in a namespace of the test's own."""

import asyncio
import contextlib
import time

import pytest

from ebph._options import Options
from ebph._paths import Paths
from ebph._times import SECOND
from ebph.bans.events import BanDecision
from ebph.bans.owner import MOST_WAITING, BanRequest, Bans, Quota, Terms
from ebph.daemon.features import SCHEMA
from ebph.events.history import History
from ebph.events.log import EventLog
from ebph.feature import Cause, Context
from ebph.firewall.feature import Firewall
from ebph.kernel.loader.pins import Pins
from tests.support.harness import PATIENCE
from tests.support.namespace import Namespace

pytestmark = [pytest.mark.host_only, pytest.mark.beside]
CONFIG = b"firewall: {interfaces: lo, allow: 192.0.2.200, never_ban: 192.0.2.201}"
AN_HOUR = Terms(3600 * SECOND, dry_run=False)


def request(address, source="a", terms=lambda: AN_HOUR, quota=None):
    decision = BanDecision(address=address, source=source)
    return BanRequest(decision, "a test", terms, address, 60, 60, quota)


class Host:
    def __init__(self, context, firewall):
        self.bans, self.decisions = context.bans, []
        self.methods = {method.name: method.handler for method in firewall.methods()}
        context.events.listeners.append(lambda event, _: self.decisions.append(event))

    async def decided(self, count):
        """Waits for so many decisions, and returns them as addresses with any reason against."""
        deadline = time.monotonic() + PATIENCE
        while len(self.decisions) < count:
            assert time.monotonic() < deadline, self.decisions
            await asyncio.sleep(0.01)
        return [(event["address"], event.get("reason")) for event in self.decisions]

    async def blocked(self):
        return {
            each.address for each in await self.methods["lists"]() if each.source == "automatic"
        }


@pytest.fixture
def run(tmp_path, filter_cache):
    paths = Paths(tmp_path)
    paths.cache, pins = filter_cache, Pins(paths)

    async def around(scenario):
        events = EventLog(None, echo=False)
        history, bans = History(paths.events), Bans(paths.root, events)
        context = Context(Options(paths), paths, pins.folder, events, history, bans, 0, None)
        firewall = Firewall(context)
        settings = SCHEMA.build(SCHEMA.parse(CONFIG, "test"), Firewall.settings)
        try:
            async with firewall.change(settings, Cause(is_start=True)):
                pass
            await scenario(Host(context, firewall))
        finally:
            await bans.close()
            await firewall.close(restarting=False, save=True)

    pins.create()
    # The threads that do the work start inside, and so stay inside.
    with contextlib.closing(Namespace()) as namespace, namespace.entered():
        yield lambda scenario: asyncio.run(around(scenario))
    pins.remove()


def test_whoever_is_spared_is_spared_and_a_repeat_is_ignored(run):
    async def scenario(host):
        for address in ("127.0.0.9", "192.0.2.200", "192.0.2.201", "192.0.2.1", "192.0.2.1"):
            assert host.bans.request(request(address))
        await host.decided(4)
        for address in ("192.0.2.1", "192.0.2.2"):
            host.bans.request(request(address))
        assert await host.decided(5) == [
            ("127.0.0.9", "it is an address of this host"),
            ("192.0.2.200", "it is on the allow list"),
            ("192.0.2.201", "it is in firewall.never_ban"),
            ("192.0.2.1", None),
            ("192.0.2.2", None),
        ]
        assert await host.blocked() == {"192.0.2.1", "192.0.2.2"}

    run(scenario)


def test_a_source_that_fills_its_share_loses_the_rest_and_holds_up_no_other(run):
    async def scenario(host):
        many = (f"198.18.{n >> 8}.{n & 255}" for n in range(MOST_WAITING + 7))
        assert sum(not host.bans.request(request(each, "noisy")) for each in many) == 7
        assert host.bans.request(request("192.0.2.1", "quiet"))
        assert (await host.decided(21))[20] == ("192.0.2.1", None)
        assert host.bans.lost == {"noisy": 7}

    run(scenario)


def test_a_request_that_is_no_longer_wanted_or_is_a_dry_run_bans_nobody(run):
    async def scenario(host):
        wanted = [AN_HOUR]
        host.bans.request(request("192.0.2.1", terms=lambda: wanted[0]))
        host.bans.request(request("192.0.2.2", terms=lambda: Terms(SECOND, dry_run=True)))
        wanted[0] = None
        assert await host.decided(1) == [("192.0.2.2", None)]
        assert host.decisions[0]["message"] == "Would ban 192.0.2.2 for 1s: a test"
        assert await host.blocked() == set()

    run(scenario)


def test_a_quota_counts_only_the_bans_in_force(run):
    async def scenario(host):
        quota = Quota("a program", 2, "too many")
        for address in ("192.0.2.1", "192.0.2.2", "192.0.2.3"):
            host.bans.request(request(address, quota=quota))
        assert (await host.decided(3))[2] == ("192.0.2.3", "too many")
        await host.methods["unblock"](["192.0.2.1"])
        host.bans.request(request("192.0.2.4", quota=quota))
        assert (await host.decided(4))[3] == ("192.0.2.4", None)
        assert await host.blocked() == {"192.0.2.2", "192.0.2.4"}

    run(scenario)
