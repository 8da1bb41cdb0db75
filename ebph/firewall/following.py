"""Keeping the filter right while interfaces, addresses and routes change."""

import asyncio
import contextlib
import time

from ebph._errors import Failure
from ebph.events.log import EventLog
from ebph.firewall.filtering import Filtering
from ebph.kernel.network import netlink

# Resolvers change, and other XDP programs leave, without a word from netlink.
_LOOK_EVERY = 10
_SETTLE = 0.05


async def follow_network(filtering: Filtering, events: EventLog) -> None:
    """Updates the filter after each change of the network, until it is cancelled."""
    loop, changed = asyncio.get_running_loop(), asyncio.Event()

    def on_change() -> None:
        signal.clear()
        changed.set()

    with contextlib.closing(netlink.ChangeSignal()) as signal:
        loop.add_reader(signal, on_change)
        try:
            while True:
                changed.clear()
                began = time.monotonic()
                await _catch_up(filtering, events)
                # A router's stream of changes must not take more than a fifth of a core.
                await asyncio.sleep(min(4 * (time.monotonic() - began), _LOOK_EVERY))
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(changed.wait(), _LOOK_EVERY)
                await asyncio.sleep(_SETTLE)
        finally:
            loop.remove_reader(signal)


async def _catch_up(filtering: Filtering, events: EventLog) -> None:
    async with filtering.changing:
        try:
            if filtering.engine:
                await filtering.background.run(filtering.engine.follow_interfaces)
                filtering.report()
                await _spare_anew(filtering)
                await filtering.background.run(lambda: filtering.lists.sweep())
        except Exception as error:  # Whatever it is, the next interface must still be filtered.
            reason = error if isinstance(error, Failure | OSError) else repr(error)
            events.repeated_warning("network", f"Cannot follow the network: {reason}")


async def _spare_anew(filtering: Filtering) -> None:
    ruleset, network = filtering.ruleset, await filtering.survey()
    if ruleset.spares_the_same_in(network):
        if network != ruleset.network:
            await filtering.background.run(filtering.lift_bans, network)
        ruleset.network = network
    else:
        await filtering.compile_again()
