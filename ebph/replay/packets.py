"""Running captured packets through the real filter, which is attached to nothing."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ebph._addresses import Span, parse_address
from ebph._times import FOREVER, SECOND
from ebph.bans.host_network import HostNetwork
from ebph.config.schema import Section
from ebph.firewall.ruleset import Recipe, compile_ruleset
from ebph.firewall.settings import FirewallSettings
from ebph.floods.detector import prepare_maps
from ebph.floods.settings import FloodSettings
from ebph.floods.stage import FloodStage
from ebph.kernel.loader import libbpf
from ebph.kernel.loader.layout import const
from ebph.kernel.network.packet_filter import OUTCOMES, FilterMaps, Programs, compile_filter
from ebph.replay.captures import Captured
from ebph.replay.routes import Routes, ends_of
from ebph.signatures.fetched import FetchedModules
from ebph.signatures.inspector import Inspector
from ebph.signatures.settings import SignatureSettings
from ebph.signatures.stage import CompiledSignatures, Loader, SignatureStage

_XDP_VERDICTS = {1: "drop", 2: "pass", 3: "reply"}
# The kernel runs no shorter frame, and for tc none over a page.
_SHORTEST_FRAME, _OUTGOING_BYTES = 14, 2048
# A time of 0 would be recent for every empty slot, and too early for a rate limit's arithmetic.
_CLOCK_START = 30 * 86400 * SECOND
_LONGEST_CAPTURE = 1 << 62


class ReplayConfig(Section, frozen=True):
    """The settings that bear on a packet's verdict."""

    firewall: FirewallSettings = FirewallSettings()
    flood: FloodSettings = FloodSettings()
    signatures: SignatureSettings = SignatureSettings()


class Verdict(NamedTuple):
    """What the filter did with one packet, and for what reason."""

    verdict: str
    reason: str
    rule: int | None = None
    sids: tuple[int, ...] = ()  # of the signatures that matched


class PacketReplay:
    """A filter that stands in for the host with the addresses `hosts`, each perhaps ADDR/LEN."""

    def __init__(
        self,
        config: ReplayConfig,
        hosts: list[str],
        interface: str | None,
        cache: Path,
        routes: Sequence[str] = (),
    ) -> None:
        interface = interface or "".join(config.firewall.interfaces[:1])
        self._routes = Routes(hosts, routes, interface)
        network, loader = (
            HostNetwork.of_addresses(hosts),
            Loader(cache, FetchedModules(cache), is_replay=True),
        )
        settings, signatures = config.firewall, config.signatures
        chain = SignatureStage(signatures, loader) if signatures.is_on else None
        stages = tuple(filter(None, [FloodStage.of(config.flood), chain]))
        ruleset, image = compile_ruleset(Recipe(settings, stages), network, set(), {})
        self.warnings = ruleset.warnings
        if signatures.is_on and signatures.dry_run:
            self.warnings.append("signatures.dry_run is on, so what a signature would drop passes")
        self._never_banned = network.vital(settings.never_ban)
        if image.parameters[const.RULES_NAME_ROUTES] and not routes:
            self.warnings.append("without --route, every packet counts as local")
        self._named_routes = image.named_routes
        self._maps = FilterMaps(compile_filter(cache, may_write=False))
        self._programs = Programs(self._maps, image, replay=True)
        if self._programs.watches_egress and not (hosts or routes):
            self.warnings.append("without --host, no packet can pass as a reply to this host")
        if self._maps.floods:
            prepare_maps(self._maps.floods, ruleset)
        self._ingress = self._programs.ingress(interface=interface)
        self.inspector = None
        if compiled := ruleset.stage(CompiledSignatures):
            compiled.load(self._maps)
            self.inspector = compiled.inspector
        if self.inspector:
            self._maps.set_chain(self.inspector.chain.program)
        self._first_time: int | None = None
        self._clock = _CLOCK_START

    def judge(self, packet: Captured) -> Verdict:
        if self._first_time is None:
            self._first_time = packet.time
        # Merged captures step back in time, which no kernel's clock does.
        elapsed = min(packet.time - self._first_time, _LONGEST_CAPTURE)
        self._clock = max(self._clock, _CLOCK_START + elapsed)
        source, destination = ends_of(packet.frame)
        way_out = self._routes.interface_for(destination)
        route = (
            self._named_routes.get(way_out, const.ROUTE_FORWARDED) if way_out else const.ROUTE_LOCAL
        )
        state = self._maps.state
        state.clock, state.route, state.rule = self._clock, route, 0
        if self._routes.is_outgoing(source):
            if self._programs.watches_egress:
                frame = packet.frame[:_OUTGOING_BYTES].ljust(60, b"\0")
                libbpf.run_on_packet(self._programs.egress(), frame)
            return Verdict("pass", "outgoing")
        result = libbpf.run_on_packet(self._ingress, packet.frame.ljust(_SHORTEST_FRAME, b"\0"))
        verdict = Verdict(_XDP_VERDICTS[result], OUTCOMES[state.outcome][1], state.rule or None)
        return self._with_signatures(verdict, self.inspector) if self.inspector else verdict

    def _with_signatures(self, verdict: Verdict, inspector: Inspector) -> Verdict:
        findings = inspector.findings(const.MAX_SIGNATURES) + inspector.await_workers()
        # What decided comes first, and a module that drops runs after the rules that alert.
        findings.sort(
            key=lambda each: (
                each.verdict != "drop",
                inspector.signature_set.numbers[each.signature.sid],
            )
        )
        settings = inspector.signature_set.settings
        if settings.ban_time and not settings.dry_run:
            for address in {each.packet.src for each in findings if each.bans}:
                self._ban(parse_address(address), settings.ban_time)
        if not settings.dry_run and any(each.verdict == "drop" for each in findings):
            verdict = verdict._replace(
                verdict="drop"
            )  # An inline worker's comes after the kernel's.
        sids = tuple(each.signature.sid for each in findings)
        return verdict._replace(reason=f"sid:{sids[0]}", sids=sids) if sids else verdict

    def _ban(self, address: Span, duration: int) -> None:
        if not any(span.covers(address) for span in self._never_banned):
            until = 0 if duration == FOREVER else self._clock + duration
            self._maps.lists.add([(address.packed, address.length or 0, const.DROP_BAN, until)])

    def losses(self) -> list[str]:
        """Returns a phrase for each thing that the signatures have missed so far."""
        if not self.inspector:
            return []
        totals = self.inspector.totals()
        words = {
            "bytes_past_limit": f"bytes lay past the {const.EBPH_PAYLOAD} that are inspected",
            "lost_copies": "packets were lost with a worker",
            "lost_thresholds": "counts for thresholds were forgotten for lack of room",
        }
        counted = [f"{totals[name]} {what}" for name, what in words.items() if totals[name]]
        return counted + list(self.inspector.problems.values())

    def close(self) -> None:
        if self.inspector:
            self.inspector.close()
        self._programs.close()
        self._maps.close()
