"""Which inspector is in force, and what it has found."""

import asyncio

from msgspec.structs import asdict

from ebph._errors import Failure
from ebph.feature import Context
from ebph.firewall.feature import Firewall
from ebph.firewall.listfiles import Snapshot
from ebph.signatures import bans
from ebph.signatures.fetched import FetchedModules
from ebph.signatures.findings import Findings, name_of
from ebph.signatures.inspector import TOTALS
from ebph.signatures.results import CountedSignature, InspectorStatus, Skipped
from ebph.signatures.settings import SignatureSettings
from ebph.signatures.stage import CompiledSignatures, Loader, SignatureStage

_LOOK_SECONDS = 0.1
_LOOKS_A_CHECK = 10
_LONG_PACKETS = (
    "Some packets are longer than signatures can inspect. A container or a guest sends merged"
    " packets (GRO, TSO) through a bridge; filter its port instead, or run ethtool -K DEV tso off"
    " gso off on its own device"
)


class RunningSignatures:
    """Follows the filter from one inspector to the next, on the firewall's thread."""

    def __init__(self, context: Context, firewall: Firewall, fetched: FetchedModules) -> None:
        self._context = context
        self._firewall = firewall
        self._filtering = firewall.filtering
        self._background = firewall.filtering.background
        self._loader = Loader(context.paths.cache, fetched)
        self._findings = Findings(context.events)
        self._watcher: asyncio.Future[object] | None = None
        self._looks = 0
        self._has_met_long_packets = False

    def propose(self, settings: SignatureSettings) -> None:
        stage = SignatureStage(settings, self._loader) if settings.is_on else None
        self._firewall.propose(SignatureStage, stage)

    def watch(self, is_on: bool) -> None:
        """Starts or stops looking for findings."""
        if is_on and not self._watcher:
            self._watcher = self._background.repeat(lambda: _LOOK_SECONDS, self._look, self._warn)
        elif self._watcher and not is_on:
            self._watcher.cancel()
            self._watcher = None

    def _warn(self, error: Exception) -> None:
        self._context.events.repeated_warning("signatures", f"Cannot follow signatures: {error}")

    def switch_chain(self) -> None:
        """Puts the new rule set's chain in the filter, and retires the earlier inspector.

        For a moment the new selector has fed the old chain, which misses no packet that both the
        old and the new signatures match.
        """
        maps, compiled = self._filtering.maps, self._filtering.ruleset.stage(CompiledSignatures)
        earlier, current = self._loader.current, compiled.inspector if maps and compiled else None
        if current and current.holder:
            current.holder.apply(current.signature_set.settings)
        if maps:
            maps.set_chain(current.chain.program if current else None)
        self._loader.current = current
        try:
            if earlier and earlier is not current:
                self._findings.retire(earlier, current)
            if maps and earlier is not current:
                ring = current.chain.ring_of_matches if current else None
                self._findings.note_unread(maps.keep_matches(ring))
        except (Failure, OSError) as error:  # It must not fail a switch that has been made.
            self._warn(error)

    async def _look(self) -> None:
        loader = self._loader
        for finding in await self._background.run(lambda: self._findings.read(loader.current)):
            bans.ban_sender(self._context.bans, finding, lambda: loader.current)
        self._looks += 1
        is_due = not (self._has_met_long_packets or self._looks % _LOOKS_A_CHECK)
        # No setting on this side shows that the far end of a veth or a tap merges packets.
        if is_due and any(each.mode == "generic" for each in self._filtering.attachments):
            status = await self.status()
            if status and status.long_packets:
                self._has_met_long_packets = True
                self._context.events.warning(_LONG_PACKETS)

    def modules(self) -> dict[str, Snapshot | None]:
        if not (compiled := self._filtering.ruleset.stage(CompiledSignatures)):
            return {}
        named, sources = compiled.signature_set.settings.modules, compiled.signature_set.sources
        held = {each.sha256: sources.files.get(each.file) for each in named}
        return held | dict.fromkeys(each.sha256 for each in sources.awaited)

    def warnings(self) -> list[str]:
        holder = self._loader.current.holder if self._loader.current else None
        return [f"nothing is inline: {holder.problem}"] if holder and holder.problem else []

    async def signatures(self, skipped: bool) -> list[CountedSignature] | list[Skipped]:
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

    async def status(self) -> InspectorStatus | None:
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

        return await self._background.run(read) if self._loader.current else None
