"""A signature set at work: its chain in the kernel, its modules, its workers and their findings."""

import contextlib
import re
import sys
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from ebph._errors import Failure, explain_os_error
from ebph.kernel.loader.layout import const
from ebph.kernel.network.chains import TALLIES, Chain, KernelModule, compile_chain
from ebph.kernel.network.packet_filter import FilterMaps
from ebph.signatures.holder_handle import HolderHandle
from ebph.signatures.model import Signature
from ebph.signatures.modules import Module
from ebph.signatures.packets import Packet, read_packet
from ebph.signatures.signature_set import SignatureSet
from ebph.signatures.sources import ModuleRefused
from ebph.signatures.tables import compile_signatures
from ebph.signatures.worker import Job, JobList
from ebph.signatures.worker_handle import WorkerHandle, WorkerReport

_VERDICTS = {const.EBPH_NEXT: "pass", const.EBPH_LOG: "log", const.EBPH_DROP: "drop"}
TOTALS = (*TALLIES, "examined", "failed_checks", "lost_bans")
_PATIENCE = 90  # seconds; a worker that is stuck ends itself sooner
_RETIRING_SECONDS = 1
_INCLUDE = re.compile(r"(#|%:)(?:\s|/\*(?:[^*]|\*(?!/))*+\*/)*+(include|import|embed)")


class Finding(NamedTuple):
    """A packet that matched a signature, and the verdict on it."""

    signature: Signature
    verdict: str  # pass, log or drop
    packet: Packet
    bans: bool = False


class Inspector:
    """One loaded signature set: its chain and modules in the kernel, and its workers.

    Making one changes nothing that is in force. A module that is the same as in `earlier` keeps its
    maps.
    """

    def __init__(
        self,
        signature_set: SignatureSet,
        shared: FilterMaps,
        cache: Path,
        earlier: "Inspector | None" = None,
        replay: bool = False,
        is_lenient: bool = False,
    ) -> None:
        self.signature_set = signature_set
        self.problems: dict[str, str] = {}  # by topic, until somebody takes them
        self._cache, self._is_replay = cache, replay
        self._modules: dict[tuple[int, str], KernelModule] = {}
        self._by_workers = [each for each in signature_set.signatures if not each.is_in_kernel]
        self._worker_counts, self._worker_drops = Counter[int](), Counter[int]()
        self.holder: HolderHandle | None = None
        self._lost_verdicts = 0
        self._losses: Counter[str] = Counter()
        with contextlib.ExitStack() as self._cleanup:
            in_kernel = (s.module for s in signature_set.signatures if s.module and s.is_in_kernel)
            modules = [self._load(module, shared, earlier) for module in in_kernel]
            code, image = (
                compile_chain(cache, may_write=not replay),
                compile_signatures(signature_set, replay),
            )
            if image.parameters[const.HOLDS_PACKETS]:
                self.holder = (
                    earlier.holder.share() if earlier and earlier.holder else HolderHandle(code)
                )
                self._cleanup.callback(self.holder.close)
                if self.holder.problem and not is_lenient:
                    raise Failure(f"nothing can be inline: {self.holder.problem}")
                image.queue_state = self.holder.state_map
            try:
                self.chain = Chain(code, shared, image, modules, replay)
            except OSError as error:
                problem = f"the kernel refused the signatures: {explain_os_error(error)}"
                raise Failure(problem) from error
            self._cleanup.callback(self.chain.close)
            self._start_workers()
            self._cleanup = self._cleanup.pop_all()

    def _load(
        self, module: Module, shared: FilterMaps, earlier: "Inspector | None"
    ) -> KernelModule:
        identity = (module.sid, module.sha256)
        try:
            if earlier and identity in earlier._modules:
                loaded = earlier._modules[identity].share()
            else:
                text = _as_c(module, self.signature_set.sources.content(module.file))
                loaded = KernelModule.build(
                    f"module-{module.sid}", text, self._cache, not self._is_replay
                )
            self._cleanup.callback(loaded.close)
            loaded.verify(shared.open_works())
        except (Failure, OSError) as error:
            reason = explain_os_error(error) if isinstance(error, OSError) else error
            raise ModuleRefused(module, reason) from error
        self._modules[identity] = loaded
        return loaded

    def _job(self, signature: Signature) -> Job:
        if module := signature.module:
            text = self.signature_set.sources.content(module.file)
            return Job(file=str(module.file), text=text, is_inline=signature.is_inline)
        verdict = "drop" if signature.is_inline else "ban" if signature.action == "drop" else "log"
        return Job(
            signature.pcres, verdict, is_inline=signature.is_inline, threshold=signature.threshold
        )

    def _start_workers(self) -> None:
        plan = JobList(
            list(map(self._job, self._by_workers)),
            bool(self.signature_set.settings.ban_time),
            self._is_replay,
            self.signature_set.settings.inline_timeout,
        )
        answers = self.holder.workers_end.fileno() if self.holder else None
        self.workers = [
            self._cleanup.enter_context(contextlib.closing(WorkerHandle(plan, ring, answers)))
            for ring in self.chain.rings
        ]
        for worker in self.workers:
            if failure := worker.await_loading(_PATIENCE):
                number, reason = failure
                if number is not None and (module := self._by_workers[number].module):
                    raise ModuleRefused(module, reason)
                raise Failure(f"a signature worker cannot start: {reason}")

    def findings(self, most: int) -> list[Finding]:
        """Returns the new findings: up to `most` from the kernel, and all that the workers have."""
        if self.holder:
            self._tend(self.holder)
        heard = [each for worker in self.workers for each in self._hear(worker)]
        return self._from_kernel(most) + heard

    def _tend(self, holder: HolderHandle) -> None:
        if warning := holder.tend():
            self.problems["holder"] = warning
        earlier, self._lost_verdicts = self._lost_verdicts, self.totals()["lost_verdicts"]
        if self._lost_verdicts > earlier:
            self.problems["verdicts"] = (
                "Packets get no inline verdict: a worker is slow or failing, or a bridge passes"
                " them on without netfilter"
            )

    def _from_kernel(self, most: int) -> list[Finding]:
        return [
            Finding(self.signature_set.signatures[number], _VERDICTS[verdict], read_packet(headers))
            for number, verdict, headers in self.chain.matches(most)
        ]

    def _hear(
        self, worker: WorkerHandle, patience: float = 0, restarts: bool = True
    ) -> list[Finding]:
        deaths = worker.deaths
        reports = worker.reports(patience, restarts)
        if worker.deaths > deaths and restarts:
            self.problems["worker"] = f"A signature worker is started again: {worker.last_death}"
        return [finding for report in reports for finding in self._note(report)]

    def _note(self, report: WorkerReport) -> list[Finding]:
        self._losses.update(
            failed_checks=report.failed,
            lost_bans=report.lost_bans,
            lost_thresholds=report.lost_thresholds,
        )
        for number, count, drops in report.counts:
            self._worker_counts[self._by_workers[number].sid] += count
            if not self.signature_set.settings.dry_run:
                self._worker_drops[self._by_workers[number].sid] += drops
        for number, error in report.errors:
            failing = self._by_workers[number]
            topic = f"sid {failing.sid} {failing.module and failing.module.sha256}"
            self.problems[topic] = f"Signature {failing.sid} failed on a packet: {error}"
        findings = []
        for number, bans, drops, headers in report.samples:
            signature = self._by_workers[number]
            verdict = "drop" if drops and signature.is_inline else "log"
            bans &= signature.action != "alert"
            findings.append(Finding(signature, verdict, read_packet(headers), bans))
        return findings

    def _waiting(self) -> int:
        accounted = sum(worker.done + worker.lost for worker in self.workers)
        return max(0, self.chain.tally("copied") - accounted) if self.workers else 0

    def await_workers(self) -> list[Finding]:
        """Waits until the workers have examined every copy, and returns their findings.

        This is for a replay, in which no more copies come meanwhile.
        """
        found, deadline = [], time.monotonic() + _PATIENCE
        while self._waiting() and time.monotonic() < deadline:
            for worker in self.workers:
                found += self._hear(worker, 0.05 if len(self.workers) == 1 else 0.001)
        return found

    def counts(self) -> dict[int, tuple[int, int]]:
        """Returns, by sid, how many packets matched and how many of those were dropped."""
        counted = zip(self.signature_set.signatures, self.chain.counts(), strict=True)
        matches, drops = self._worker_counts, self._worker_drops
        return {s.sid: (n + matches[s.sid], dropped + drops[s.sid]) for s, (n, dropped) in counted}

    def totals(self) -> Counter[str]:
        totals = Counter({name: self.chain.tally(name) for name in TALLIES})
        totals["copied"] += totals["lost_copies"]  # the kernel counts a copy as one or the other
        totals["lost_copies"] += sum(worker.lost for worker in self.workers)
        totals["examined"] = sum(worker.done for worker in self.workers)
        if self.holder:
            self._losses["lost_verdicts"] += self.holder.take_unanswered()
        return totals + self._losses

    def retire(self, most: int) -> list[Finding]:
        """Ends the workers, once another inspector has taken this one's place.

        Returns the last findings, with up to `most` from the kernel.
        """
        for worker in self.workers:
            worker.finish()
        found, deadline = [], time.monotonic() + _RETIRING_SECONDS
        for worker in self.workers:
            while worker.pid and (remaining := deadline - time.monotonic()) > 0:
                found += self._hear(worker, remaining, restarts=False)
            worker.close()
        if self.workers:
            self.workers[0].lost += self._waiting()
        found += self._from_kernel(most)
        self._losses["lost_alerts"] += len(self.chain.matches(sys.maxsize))
        return found

    def close(self) -> None:
        self._cleanup.close()


def _as_c(module: Module, content: bytes) -> str:
    text = content.decode("utf-8-sig", errors="replace")
    if "\0" in text or _INCLUDE.search(re.sub(r"\\\s*\n", "", text)):
        raise Failure("it must be text with no #include, which its SHA-256 would not cover")
    name = re.sub(r"[^\w./-]", "_", str(module.file), flags=re.ASCII)
    return f'#line 1 "{name}"\n{text}\n'
