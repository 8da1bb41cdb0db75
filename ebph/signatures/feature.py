"""Signatures as a feature of the daemon."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import TYPE_CHECKING

from ebph.feature import Cause, Context, Feature, Method
from ebph.firewall.feature import Firewall
from ebph.firewall.listfiles import Snapshot
from ebph.metrics import Metric, counter, gauge
from ebph.signatures.events import SignatureMatched
from ebph.signatures.fetched import FetchedModules
from ebph.signatures.results import CountedSignature, SignaturesStatus, Skipped
from ebph.signatures.settings import SignatureSettings

if TYPE_CHECKING:
    from ebph.signatures.running import RunningSignatures

_LOSSES = (
    "bytes_past_limit",
    "lost_copies",
    "failed_checks",
    "lost_alerts",
    "lost_bans",
    "lost_thresholds",
    "lost_verdicts",
)


class Signatures(Feature[SignatureSettings, SignaturesStatus]):
    """Matches packets against Snort and Suricata rules, and the user's own modules."""

    settings = SignatureSettings
    events = (SignatureMatched,)

    def __init__(self, context: Context) -> None:
        self._context = context
        self._firewall = context.feature(Firewall)
        self.fetched = FetchedModules(context.paths.cache)
        self._running: RunningSignatures | None = None
        # It goes first, since until then the new selector feeds the old chain.
        self._firewall.filtering.on_switch.insert(0, self._switch_chain)

    def methods(self) -> Iterable[Method]:
        return [Method("signatures", self.signatures)]

    @contextlib.asynccontextmanager
    async def change(self, new: SignatureSettings, cause: Cause) -> AsyncIterator[None]:
        if new.is_on and not self._running:
            from ebph.signatures import running  # A daemon with no signatures never loads it.

            self._running = running.RunningSignatures(self._context, self._firewall, self.fetched)
        if self._running:
            self._running.propose(new)
        yield
        if self._running:
            self._running.watch(new.is_on)

    def _switch_chain(self) -> None:
        if self._running:
            self._running.switch_chain()
        elif maps := self._firewall.filtering.maps:
            maps.set_chain(None)  # An earlier daemon may have left one.

    def modules(self) -> dict[str, Snapshot | None]:
        """Returns each module's text by its digest, or None for one that is awaited."""
        return self._running.modules() if self._running else {}

    async def supply(self, content: bytes) -> None:
        """Puts an awaited module in force."""
        await asyncio.to_thread(self.fetched.add, content)
        async with self._firewall.filtering.changing:
            await self._firewall.filtering.compile_again()

    def warnings(self) -> Iterable[str]:
        return self._running.warnings() if self._running else ()

    async def signatures(self, skipped: bool = False) -> list[CountedSignature] | list[Skipped]:
        return await self._running.signatures(skipped) if self._running else []

    async def status(self) -> SignaturesStatus:
        return SignaturesStatus(await self._running.status() if self._running else None)

    @staticmethod
    def metrics(status: SignaturesStatus) -> Iterator[Metric]:
        if not (chains := status.signatures):
            return
        states = {"in_force": chains.signatures, "skipped": chains.skipped}
        yield gauge("signatures", "Signatures by state.", states, "state")
        yield gauge("signature_workers", "Workers that run.", sum(map(bool, chains.workers)))
        stages = {
            "selected": chains.selected,
            "copied": chains.copied,
            "examined": chains.examined,
            "inline": chains.inline,
        }
        yield counter("signature_packets", "Packets by how far they came.", stages, "stage")
        losses = {name: getattr(chains, name) for name in _LOSSES}
        yield counter("signature_lost", "What was not inspected or not reported.", losses, "what")

    async def close(self, restarting: bool, save: bool) -> None:
        """Stops looking for findings. The firewall closes next, and the inspector ends with it."""
        if self._running:
            self._running.watch(False)
