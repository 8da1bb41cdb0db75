"""Signatures as a feature of the daemon: which inspector is in force, and what it has found."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterable, Iterator

from msgspec.structs import asdict

from ebph._errors import Failure
from ebph.feature import Cause, Context, Feature, Method
from ebph.firewall.feature import Firewall
from ebph.metrics import Metric, counter, gauge
from ebph.signatures import bans
from ebph.signatures.events import SignatureMatched
from ebph.signatures.findings import Findings, name_of
from ebph.signatures.inspector import TOTALS
from ebph.signatures.results import CountedSignature, InspectorStatus, SignaturesStatus, Skipped
from ebph.signatures.settings import SignatureSettings
from ebph.signatures.stage import CompiledSignatures, Loader, SignatureStage

_LOOK_SECONDS = 0.1
_LOSSES = ("bytes_past_limit", "lost_copies", "failed_checks", "lost_alerts", "lost_bans")


class Signatures(Feature[SignatureSettings, SignaturesStatus]):
    """Matches packets against Snort and Suricata rules, and the user's own modules."""

    settings = SignatureSettings
    events = (SignatureMatched,)

    def __init__(self, context: Context) -> None:
        self._context = context
        self._firewall = context.feature(Firewall)
        self._filtering = self._firewall.filtering
        self._background = self._filtering.background
        self._loader = Loader(context.paths.cache)
        self._findings = Findings(context.events)
        self._watcher: asyncio.Future[object] | None = None
        self._filtering.on_switch.insert(0, self._switch_chain)  # The chain must not lag.

    def methods(self) -> Iterable[Method]:
        return [Method("signatures", self.signatures)]

    @contextlib.asynccontextmanager
    async def change(self, new: SignatureSettings, cause: Cause) -> AsyncIterator[None]:
        stage = SignatureStage(new, self._loader) if new.is_on else None
        self._firewall.propose(SignatureStage, stage)
        yield
        if not stage:
            self._stop_watching()
        elif not self._watcher:
            self._watcher = self._background.repeat(lambda: _LOOK_SECONDS, self._look, self._warn)

    def _stop_watching(self) -> None:
        if self._watcher:
            self._watcher.cancel()
        self._watcher = None

    def _warn(self, error: Exception) -> None:
        self._context.events.repeated_warning("signatures", f"Cannot follow signatures: {error}")

    def _switch_chain(self) -> None:
        """For a moment the new selector has fed the old chain, which misses no packet that both the
        old and the new signatures match."""
        maps, compiled = self._filtering.maps, self._filtering.ruleset.stage(CompiledSignatures)
        earlier, current = self._loader.current, compiled.inspector if maps and compiled else None
        if maps:
            maps.set_chain(current.chain.program if current else None)
        self._loader.current = current
        try:
            if earlier and earlier is not current:
                self._findings.retire(earlier, current)
        except (Failure, OSError) as error:  # It must not fail a switch that has been made.
            self._warn(error)

    async def _look(self) -> None:
        loader = self._loader
        for finding in await self._background.run(lambda: self._findings.read(loader.current)):
            bans.ban_sender(self._context.bans, finding, lambda: loader.current)

    async def signatures(self, skipped: bool = False) -> list[CountedSignature] | list[Skipped]:
        def read() -> list[CountedSignature] | list[Skipped]:
            compiled, inspector = (
                self._filtering.ruleset.stage(CompiledSignatures),
                self._loader.current,
            )
            if not compiled or skipped:
                return compiled.signature_set.skipped if compiled else []
            counts = self._findings.counts(inspector) if inspector else {}
            return [
                CountedSignature(
                    **asdict(name_of(each)),
                    origin=each.origin,
                    in_kernel=each.is_in_kernel,
                    matched=counts.get(each.sid, (0, 0))[0],
                    dropped=counts.get(each.sid, (0, 0))[1],
                )
                for each in compiled.signature_set.signatures
            ]

        return await self._background.run(read)

    async def status(self) -> SignaturesStatus:
        def read() -> InspectorStatus | None:
            if not (inspector := self._loader.current):
                return None
            totals = self._findings.totals(inspector)
            totals["lost_bans"] += self._context.bans.lost[bans.SOURCE]
            return InspectorStatus(
                signatures=len(inspector.signature_set.signatures),
                skipped=len(inspector.signature_set.skipped),
                dry_run=inspector.signature_set.settings.dry_run,
                workers=[worker.pid for worker in inspector.workers],
                **{name: totals[name] for name in TOTALS},
            )

        return SignaturesStatus(await self._background.run(read) if self._loader.current else None)

    @staticmethod
    def metrics(status: SignaturesStatus) -> Iterator[Metric]:
        if not (chains := status.signatures):
            return
        states = {"in_force": chains.signatures, "skipped": chains.skipped}
        yield gauge("signatures", "Signatures by state.", states, "state")
        yield gauge("signature_workers", "Workers that run.", sum(map(bool, chains.workers)))
        stages = {"selected": chains.selected, "copied": chains.copied, "examined": chains.examined}
        yield counter("signature_packets", "Packets by how far they came.", stages, "stage")
        losses = {name: getattr(chains, name) for name in _LOSSES}
        yield counter("signature_lost", "What was not inspected or not reported.", losses, "what")

    async def close(self, restarting: bool) -> None:
        """The firewall closes next, and the inspector ends with its maps."""
        self._stop_watching()
