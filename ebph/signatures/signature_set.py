"""Every signature that the settings name, in the order in which they are tried."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

from ebph._errors import BadInput
from ebph._files import as_text, is_utf8
from ebph.firewall.rules import FLAGS, TCP
from ebph.kernel.loader.layout import const
from ebph.signatures import syntax
from ebph.signatures.model import ACTIONS, Header, Ranges, Signature, Unusable
from ebph.signatures.modules import Module
from ebph.signatures.results import Skipped
from ebph.signatures.settings import SignatureSettings
from ebph.signatures.sources import ModuleRefused, Sources
from ebph.signatures.values import Variables

_LONGEST_RULE = 1 << 16
_MOST_SKIPPED = 200_000
_SKIPS_SHOWN = 20
_TAR_MAGIC_AT = 257
_DEFINITION = re.compile(r"(?:ip|port)?var\s+(\w+)\s+(.+)", re.ASCII)
_STEPS = dict(zip(ACTIONS, (const.STEP_PASS, const.STEP_DROP, const.STEP_ALERT), strict=True))


def step_of(signature: Signature) -> int:
    if not signature.is_in_kernel:
        return int(const.STEP_INLINE if signature.is_inline else const.STEP_WORKER)
    return int(const.STEP_MODULE if signature.module else _STEPS[signature.action])


class SignatureSet:
    """The signatures that the settings name, in order, and the lines that were skipped."""

    def __init__(self, settings: SignatureSettings, sources: Sources) -> None:
        self.settings = settings
        self.sources = sources
        self.skipped: list[Skipped] = []
        self._by_sid: dict[int, Signature] = {}
        if settings.scans != "off":
            text = files(__package__).joinpath("scans.rules").read_text()
            self._read(
                "signatures.scans", text.replace("\nalert ", f"\n{settings.scans} "), Variables({})
            )
        variables = Variables(dict(settings.variables))
        for path in settings.files:
            if path in sources.files:
                self._read_file(path, variables)
        for module in settings.modules:
            if other := self._by_sid.get(module.sid):
                raise ModuleRefused(module, f"{other.origin} has that sid")
            if module not in sources.awaited:
                self._by_sid[module.sid] = _as_signature(module)
        self.signatures = sorted(self._by_sid.values(), key=step_of)
        self.numbers = {each.sid: number for number, each in enumerate(self.signatures)}
        if sum(not each.is_in_kernel for each in self.signatures) > 64 * const.WANTED_WORDS:
            raise BadInput(f"over {64 * const.WANTED_WORDS} signatures have a pcre; use fewer")

    def _read_file(self, path: Path, variables: Variables) -> None:
        """Adds a file's rules.

        An empty file takes its rules away, but a failed download must not.
        """
        content, rules, skipped = self.sources.content(path), len(self._by_sid), len(self.skipped)
        if content[_TAR_MAGIC_AT:].startswith(b"ustar"):
            raise BadInput(f"{path} is an archive; unpack it, and name its files")
        # A byte that is not UTF-8 stays the same byte in a content.
        text = as_text(content, "surrogateescape" if is_utf8(content) else "replace")
        self._read(str(path), text, variables)
        problems = {(each.sid, each.problem) for each in self.skipped[skipped:]}
        if len(self._by_sid) == rules and problems == {(None, syntax.NOT_A_RULE)}:
            raise BadInput(f"{path} is not a rule file: {self.skipped[skipped].describe()}")

    def _read(self, name: str, text: str, variables: Variables) -> None:
        for number, line in _logical_lines(text):
            origin = f"{name}:{number}"
            try:
                if len(line) > _LONGEST_RULE:
                    raise Unusable(f"it has over {_LONGEST_RULE} characters")
                if definition := _DEFINITION.fullmatch(line):
                    variables.define(definition[1], definition[2].partition("#")[0])
                else:
                    self._add(syntax.parse_rule(line, variables, origin))
            except Unusable as error:
                self.skipped.append(
                    Skipped(syntax.sid_in(line), origin, str(error), error.keywords)
                )
            if len(self._by_sid) > const.MAX_SIGNATURES:
                raise BadInput(f"with {name}, there are over {const.MAX_SIGNATURES} signatures")
            if len(self.skipped) > _MOST_SKIPPED:
                raise BadInput(f"with {name}, over {_MOST_SKIPPED} lines are not usable rules")

    def _add(self, signature: Signature) -> None:
        if self.settings.inline and signature.pcres and signature.action == "drop":
            signature = replace(signature, is_inline=True)
        earlier = self._by_sid.setdefault(signature.sid, signature)
        if earlier is not signature:
            kept, other = (
                (signature, earlier) if signature.rev > earlier.rev else (earlier, signature)
            )
            self._by_sid[kept.sid] = kept
            self.skipped.append(Skipped(other.sid, other.origin, f"{kept.origin} has the same sid"))

    def drops(self) -> bool:
        """Returns whether any rule drops packets. What a module does cannot be known."""
        return not self.settings.dry_run and const.STEP_DROP in map(step_of, self.signatures)

    def may_drop(self) -> bool:
        modules = any(module.is_in_kernel for module in self.settings.modules)
        return self.drops() or self.holds_packets() or (modules and not self.settings.dry_run)

    def may_drop_syns(self) -> bool:
        """Returns whether a SYN with no payload may be dropped."""
        syn = {"proto": TCP, "flags": FLAGS["syn"], "size": 0, "flow": 0}
        return not self.settings.dry_run and any(
            all(_accepts(getattr(header, name), value) for name, value in syn.items())
            for each in self.signatures
            if each.is_inline or step_of(each) in (const.STEP_DROP, const.STEP_MODULE)
            for header in each.headers
        )

    def holds_packets(self) -> bool:
        """Returns whether any packet waits for a worker's verdict."""
        return not self.settings.dry_run and any(each.is_inline for each in self.signatures)

    def warnings(self) -> list[str]:
        warnings = self.sources.warnings + [each.describe() for each in self.skipped[:_SKIPS_SHOWN]]
        if len(self.skipped) > _SKIPS_SHOWN:
            needs = Counter(word for each in self.skipped for word in each.keywords).most_common(5)
            warnings.append(
                f"{len(self.skipped)} rules are skipped in all"
                + "".join(f", {count} for {word}" for word, count in needs)
                + "; see ebph-admin signatures --skipped"
            )
        late = [each.sid for each in self.signatures if each.pcres and each.action == "drop"]
        if late and not self.settings.ban_time and not self.settings.inline:
            warnings.append(
                f"sid {late[0]}{f' and {len(late) - 1} more' * (len(late) > 1)}: a drop rule with a"
                " pcre sees a packet after it has passed, and only alerts; set signatures.inline to"
                " drop it, or set signatures.ban_time to ban its sender"
            )
        if self.settings.inline and not late:
            warnings.append(
                "signatures.inline is for drop rules with a pcre, and there is none; a module needs"
                " an `inline: true` of its own"
            )
        if not self.signatures and not self.sources.awaited:
            warnings.append("no signature is in force, since the files hold no usable rule")
        return warnings


def _accepts(ranges: Ranges, value: int) -> bool:
    return not ranges or any(first <= value <= last for first, last in ranges)


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yields numbered lines without comments, joined where one ends in a backslash."""
    pieces: list[str] = []
    for number, found in enumerate(re.finditer(r"([^\r\n]*)(?:\r\n?|\n|\Z)", text), 1):
        line = found[1].lstrip("\ufeff").rstrip()  # files that were joined keep their BOMs
        if not pieces and line.lstrip()[:1] in ("", "#"):
            continue
        pieces.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            rule = "".join(pieces).strip()
            if not rule.endswith(")") and (comment := re.search(r"\)\s*#[^\"]*\Z", rule[-500:])):
                rule = rule[: 1 - len(comment[0])]
            yield number + 1 - len(pieces), rule
            pieces.clear()


def _as_signature(module: Module) -> Signature:
    protocols = tuple((protocol, protocol) for protocol in module.proto)
    header = Header(proto=protocols, dport=module.dport, dst=module.dst)
    msg = module.msg or module.file.name
    return Signature(
        module.sid,
        "module",
        (header,),
        str(module.file),
        module=module,
        msg=msg,
        is_inline=module.inline and not module.is_in_kernel,
    )
