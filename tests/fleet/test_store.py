"""The store, the backlog and the kernel's maps, against a model."""

import asyncio
import contextlib
import tempfile
import time
from ctypes import c_uint64
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ebph.bans import keys
from ebph.bans.sharing import NewBan
from ebph.events.log import EventLog
from ebph.fleet import outbox
from ebph.fleet.ban_table import EVERYTHING, RemoteBan, RemoteBanTable, RemoteUnban
from ebph.fleet.store import FleetStore
from ebph.kernel.loader.layout import struct
from ebph.kernel.loader.maps import Map
from ebph.kernel.network.bans import FleetMaps

pytestmark = pytest.mark.host_only
KEYS = [keys.MAPPED_PREFIX + bytes([192, 0, 2, number, 128]) for number in range(4)]
STEPS = st.tuples(
    st.sampled_from(["ban", "ban", "ban", "unban", "revoke"]),
    st.sampled_from(KEYS),
    st.sampled_from("ab"),
    st.sampled_from([EVERYTHING, "[[6],[[22,22]]]", "[[17],[]]"]),
    st.integers(1, 5),
)


@contextlib.contextmanager
def opened(folder):
    store = FleetStore(Path(folder, "fleet.sqlite"), pytest.fail)
    store.open()
    with contextlib.closing(FleetMaps(lambda: None)) as maps:
        (table := RemoteBanTable(store, maps)).load()
        yield table, Map(maps.descriptors["fleet_bans"], struct.ban_key, c_uint64)


def hours_left(kernel):
    left = ((bytes(key.address), end.value - time.monotonic_ns()) for key, end in kernel.items())
    return sorted((address, round(nanoseconds / 3600e9)) for address, nanoseconds in left)


@settings(max_examples=30)
@given(st.lists(STEPS, max_size=25))
def test_the_kernel_holds_each_addresss_longest_ban_also_after_a_restart(workshop, steps):
    model, now = {}, time.time()
    with tempfile.TemporaryDirectory() as folder:
        with opened(folder) as (table, kernel):
            for verb, key, origin, scope, hours in steps:
                now += 0.001
                if verb == "ban":
                    table.add(
                        [RemoteBan(key, origin, False, "", scope, "", now, now + 3600 * hours)], 3
                    )
                    has_room = sum(each[1] == origin for each in model) < 3
                    if hours > model.get((key, origin), (None, 0 if has_room else 9))[1]:
                        model[key, origin] = scope, hours
                elif verb == "unban":
                    table.unban(RemoteUnban(key, origin, False, None, False, now + 1))
                    model.pop((key, origin), None)
                else:
                    table.revoke(origin, now + 1)
                    model = {name: ban for name, ban in model.items() if name[1] != origin}
            longest = {
                (key, scope): hours
                for (key, _), (scope, hours) in sorted(model.items(), key=lambda each: each[1][1])
            }
            wanted = sorted((key[:16], hours) for (key, _), hours in longest.items())
            assert (hours_left(kernel), table.size) == (wanted, len(model))
        with opened(folder) as (table, kernel):
            assert (hours_left(kernel), table.size) == (wanted, len(model))


def test_a_full_backlog_drops_the_bans_that_end_soonest_and_counts_them(tmp_path):
    async def fill():
        store, events = FleetStore(tmp_path / "fleet.sqlite", pytest.fail), EventLog(None, False)
        await store.run(store.open)
        backlog, now = outbox.Outbox(store, events), time.time()
        backlog.lifted([(KEYS[0], "sshd")])
        backlog.banned([NewBan(KEYS[1], "long", now + 9000)])
        short = outbox.item_of_ban(NewBan(KEYS[2], "short", now + 600), now)
        await backlog.put([short] * outbox.MOST_WAITING, outbox.MOST_WAITING)
        kinds = await store.run(
            lambda: dict(store.query("SELECT kind, count(*) FROM backlog GROUP BY 1"))
        )
        await store.close()
        return backlog, kinds

    backlog, kinds = asyncio.run(fill())
    assert (kinds["bans.month"], kinds["bans.day"]) == (1, 1)
    assert sum(kinds.values()) == backlog.size == outbox.MOST_WAITING + 2 - backlog.lost
    assert backlog.size <= outbox.MOST_WAITING
