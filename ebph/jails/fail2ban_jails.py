"""The enabled jails of a fail2ban folder. Its actions are read, and never run."""

import glob
import os
import re
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from ebph._errors import BadInput
from ebph._stalls import Stalled, guarded
from ebph._times import FOREVER, SECOND
from ebph.bans.keys import Range
from ebph.jails import dates, filters
from ebph.jails import fail2ban_values as values
from ebph.jails.arithmetic import evaluate
from ebph.jails.definitions import MOST_RETRIES, Filter, Growth, Jail, LogFile
from ebph.jails.fail2ban_ini import DEFAULT, Layers, lines_of, split_list, split_options

_T = TypeVar("_T")
_FIREWALLS = re.compile(
    r"iptables|nftables|firewall-?cmd|ipset|ufw|shorewall|route|hostsdeny|apf|csf|.*ipfw|.*pf$|ipfilter"
)
_COVERS_EVERY_PORT = re.compile(r"ufw|shorewall|route|hostsdeny|apf|csf")
_FIREWALL_COMMANDS = re.compile(r"\b(ip6?tables|nft|ipset|firewall-cmd|ufw|ip route)\b")
_JOURNAL_OPTIONS = {
    "journalpath": "--directory",
    "journalfiles": "--file",
    "namespace": "--namespace",
}
_JOURNAL_FLAGS = {4: "--system", 8: "--user"}
_IGNORE_FILE = re.compile("file:/*(.*)")
_MOST_GROWTH_STEPS = 64
_FAIL2BANS_OWN_LOG = "fail2ban.log"


@dataclass
class Imported:
    """The jails that a fail2ban folder enables, and what could not be taken over from it."""

    jails: list[Jail] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)  # each with the reason
    unsupported: list[str] = field(default_factory=list)
    unresolved: set[str] = field(default_factory=set)  # of ignoreip


def import_jails(folder: Path, resolves_names: bool) -> Imported:
    layers, imported = Layers(folder, "jail"), Imported()
    if not layers.files:
        raise BadInput(f"fail2ban_dir: {folder} has no jail.conf, jail.local or jail.d")
    for name in layers.sections:
        section = _JailReader(folder, layers, name, imported)
        try:
            if name not in (DEFAULT, "INCLUDES") and section.is_enabled():
                imported.jails += filter(None, [section.jail(resolves_names)])
        except BadInput as error:
            imported.failed[name] = str(error)
    return imported


class _JailReader:
    """Reads one section of fail2ban's jail files as a jail, and notes what is not supported."""

    def __init__(self, folder: Path, layers: Layers, name: str, imported: Imported) -> None:
        self._folder = folder
        self._layers = layers
        self._name = name
        self._imported = imported
        self._known: dict[str, str] = {}

    def _text(self, option: str) -> str:
        return self._layers.get(self._name, option, self._known) or ""

    def get(self, option: str, parse: Callable[[str], _T], default: _T) -> _T:
        try:
            return parse(text) if (text := self._text(option)) else default
        except ValueError as error:
            raise BadInput(f"{option}: {error}") from error

    def _note(self, what: str) -> None:
        self._imported.unsupported.append(f"jail {self._name}: {what}")

    def is_enabled(self) -> bool:
        text = self._text("enabled")
        if not values.switch(text) and text.lower() not in ("", "0", "off", "false", "no"):
            self._note(f"`enabled = {text}` means off, as it does in fail2ban")
        return values.switch(text)

    def jail(self, resolves_names: bool) -> Jail | None:
        """Returns None for a jail that asks to be skipped."""
        backend, backend_options = split_options(self._text("backend") or "auto")
        backend, filter = backend.lower(), self._filter(backend.lower() == "systemd")
        logs = list(map(_log_file, lines_of(self._text("logpath"))))
        reads_bans = any(Path(log.pattern).name.startswith(_FAIL2BANS_OWN_LOG) for log in logs)
        in_journal = backend == "systemd" and not reads_bans
        if not in_journal and not reads_bans and not any(map(_exists, logs)):
            may_switch = backend == "auto" and self.get("systemd_if_nologs", values.switch, True)
            if in_journal := bool(
                may_switch and filter.journal_match and shutil.which("journalctl")
            ):
                filter = self._filter(in_journal)
            elif self.get("skip_if_nologs", values.switch, False):
                self._note("it has no log file, so skip_if_nologs leaves it out")
                return None
        self._note_unsupported(filter)
        if not logs and not in_journal:
            raise BadInput("it has no logpath")
        if in_journal and not filter.journal_match:
            self._note("with `backend = systemd` and no journalmatch, it reads the whole journal")
        if backend not in ("auto", "systemd", "polling", "pyinotify", "gamin"):
            self._note(f"there is no backend {backend}; its logpath is read")
        defaults, ignored = Jail(self._name), values.words(self._text("ignoreip"))
        files = [f"/{found[1]}" for found in map(_IGNORE_FILE.fullmatch, ignored) if found]
        if any("\0" in path for path in (*files, *(log.pattern for log in logs))):
            raise BadInput("a path holds a NUL")
        bantime = self.get("bantime", values.duration, defaults.bantime)
        is_growing = self.get("bantime.increment", values.switch, False)
        jail = replace(
            defaults,
            filter=filter,
            files=() if in_journal or reads_bans else tuple(logs),
            journal=self._journal(filter, backend_options) if in_journal else None,
            reads_bans=reads_bans,
            maxretry=min(max(1, int(self.get("maxretry", values.number, 5.0))), MOST_RETRIES),
            findtime=self.get("findtime", values.duration, defaults.findtime),
            bantime=bantime,
            growth=self._growth(bantime / SECOND) if is_growing else None,
            ignore=tuple(self._ignored(ignored)),
            ignore_files=tuple(files),
            zone=self.get("logtimezone", dates.parse_zone, None),
            resolves_names=resolves_names and self._text("usedns").lower() in ("", "yes", "warn"),
        )
        return replace(jail, **self._response())

    def _filter(self, in_journal: bool) -> Filter:
        text = self._text("filter")
        name, options = split_options(text) if text else ("", {})
        files = filters.FilterFiles(self._folder, name, options, in_journal)
        if name and not files.exists():
            raise BadInput(f"{self._folder}/filter.d has no filter {name[:60]}")
        # A jail may build on what its filter defines.
        for used in re.findall(r"%\(known/([^)]+)\)s", str(self._layers.sections)):
            is_ours = self._layers.raw(self._name, f"known/{used}") is not None
            if not is_ours and (value := files.get(used)) is not None:
                self._known[f"known/{used}"] = value
        for used in re.findall(r"%\((_[^)]+)\)s", self._layers.raw(self._name, "failregex") or ""):
            if self._layers.get(self._name, used) is None and (value := files.get(used)):
                self._known[used] = value
        # An option that the jail leaves empty empties the filter's.
        given = {each: self._layers.get(self._name, each, self._known) for each in filters.OPTIONS}
        return files.filter(given)

    def _note_unsupported(self, filter: Filter) -> None:
        if any("<F-ID" in pattern for pattern in filter.failures):
            self._note("<F-ID> is not supported; failures count by address")
        encoding = self._text("logencoding").lower().replace("-", "")
        if encoding not in ("", "auto", "utf8", "ascii"):
            self._note(f"logencoding {encoding} is not supported; the log is read as UTF-8")

    def _journal(self, filter: Filter, options: dict[str, str]) -> tuple[str, ...]:
        flags = []
        for option, value in options.items():
            if option in _JOURNAL_OPTIONS:
                parts = values.words(value) if option == "journalfiles" else [value]
                flags += [f"{_JOURNAL_OPTIONS[option]}={part}" for part in parts]
            elif option == "journalflags" and re.fullmatch("[0-9]{1,4}", value):
                flags += [flag for bit, flag in _JOURNAL_FLAGS.items() if int(value) & bit]
            elif option != "rotated":  # journalctl reads those whenever it needs them.
                self._note(f"the backend's option {option} is not supported")
        return (*flags, "--", *filter.journal_match)

    def _growth(self, seconds: float) -> Growth:
        factor = self.get("bantime.factor", values.number, 1.0)
        multipliers = self.get("bantime.multipliers", _numbers, list[float]())
        factors = [factor * each for each in multipliers] or self._by_formula(seconds or 1, factor)
        return Growth(
            tuple(factors),
            self.get("bantime.maxtime", values.duration, FOREVER),
            self.get("bantime.rndtime", values.duration, 0),
            self.get("bantime.overalljails", values.switch, False),
        )

    def _by_formula(self, seconds: float, factor: float) -> list[float]:
        """Returns how many times `bantime` each ban lasts. A formula never shortens one."""
        formula, known = self._text("bantime.formula"), {"ban.Time": seconds, "banFactor": factor}
        counts = range(_MOST_GROWTH_STEPS)
        try:
            if formula:
                lengths = [evaluate(formula, known | {"ban.Count": count}) for count in counts]
                return [min(max(1, length / seconds), FOREVER) for length in lengths]
        except ValueError as error:
            self._note(f"bantime.formula: {error}; each ban is twice the one before")
        return [max(1, factor * 2.0**count) for count in range(21)]

    def _ignored(self, items: list[str]) -> Iterator[Range]:
        for item in (each for each in items if not _IGNORE_FILE.match(each)):
            try:
                yield from values.addresses(item)
            except ValueError as error:
                self._note(f"ignoreip: {error}, so it is left out until it does")
                self._imported.unresolved.add(item)

    def _response(self) -> dict[str, Any]:
        """Returns the protocols and ports that the jail's firewall actions cover together.

        With no such action, the jail only reports.
        """
        self._known.setdefault("known/chain", "")
        scopes = [s for each in split_list(self._text("action")) if (s := self._scope(each))]
        if has_exceptions := bool(self._text("ignorecommand")):
            self._note("ignorecommand is not supported, so the jail only reports")
        elif not scopes:
            self._note("it has no firewall action, so it only reports")
        protocols, ports = (_joined([scope[part] for scope in scopes]) for part in (0, 1))
        return {"protocols": protocols, "ports": ports, "dry_run": has_exceptions or not scopes}

    def _scope(self, action: str) -> tuple[tuple[int, ...], tuple[Range, ...]] | None:
        name, options = split_options(action)
        files = Layers(self._folder, f"action.d/{name}")
        command = files.raw("Definition", "actionban") or ""
        lets_in = re.match("RETURN|ACCEPT", options.get("blocktype", ""), re.IGNORECASE)
        if lets_in or not (_FIREWALLS.match(name) or _FIREWALL_COMMANDS.search(command)):
            self._note(f"the action {name} is not supported, and is not run")
            return None
        if not _FIREWALLS.match(name):
            self._note(f"the action {name} is not run; a ban in XDP stands in for it")
        if _COVERS_EVERY_PORT.match(name) and not options.get("application"):
            return (), ()
        every_port = "allports" in name or options.get("type") == "allports"
        try:
            port = options.get("port") or self._text("port") or "all"
            protocols = values.protocols(options.get("protocol") or "tcp")
            return protocols, () if every_port else values.ports(port)
        except ValueError as error:
            raise BadInput(f"action {name}: {error}") from error


def _joined(parts: list[Any]) -> tuple[Any, ...]:
    """Returns the union of the parts, where an empty one stands for everything."""
    return tuple(sorted({item for part in parts for item in part})) if all(parts) else ()


def _numbers(text: str) -> list[float]:
    return list(map(values.number, text.split()))


def _exists(log: LogFile) -> bool:
    try:
        return guarded(lambda: any(map(os.path.exists, glob.iglob(log.pattern))))
    except (Stalled, ValueError):  # Whatever is wrong, the jail will say.
        return True


def _log_file(line: str) -> LogFile:
    found = re.fullmatch(r"(.+?)(?:\s+(head|tail))?", line, re.IGNORECASE)
    assert found
    return LogFile(found[1], (found[2] or "").lower() == "tail")
